//! What `apply --queue` tells its user of a file that has left the queue is true.

use berth_core::model::OrchestrationId;
use berth_core::model::spec::Spec;
use berth_core::rules::placement::Admission;
use berth_core::state::{Cause, Goal};

use super::require;
use crate::rule::Judgement;
use crate::world::{Checker, QueuedFile, World, orchestrations};

pub(super) struct Admissions;

impl Checker for Admissions {
    fn left_queue(
        &mut self,
        world: &World,
        file: &QueuedFile,
        spec: &Spec,
        told: Option<Admission>,
    ) -> Judgement {
        let (state, name) = (&world.committed, spec.full_name(&file.group.namespace));
        let workload = state.workloads.named(&name).filter(|workload| !workload.deleted);
        let Some((workload, own)) =
            workload.and_then(|it| Some((it, it.revisions().rfind(|it| it.spec == *spec)?)))
        else {
            require!(
                told.is_none(),
                "{name} is said to be admitted, and never had its file's spec"
            );
            return Ok(());
        };
        let is_new =
            |id: OrchestrationId| orchestrations(&file.before).all(|(_, old, _)| old.id != id);
        let all_own = || {
            let all = orchestrations(state);
            all.filter(|(of, one, _)| *of == name && one.revision == own.number && is_new(one.id))
        };
        let is_current = own.number == workload.revision.number;
        let Some(Admission { revision, orchestration }) = told else {
            let latest = all_own().max_by_key(|(_, one, _)| one.id).and_then(|(.., ending)| ending);
            let was_rolled_back = workload.revision.number == own.number + 1
                && matches!(workload.revision.cause, Cause::RolledBack(_))
                && latest.is_some_and(|ending| ending.followed_by.is_some());
            require!(!is_current && !was_rolled_back, "{name} was admitted, and is said not to be");
            return Ok(());
        };
        require!(revision == Some(own.number), "{name} is said to have revision {revision:?}");
        let followed = all_own().find(|(_, one, _)| Some(one.id) == orchestration);
        require!(
            followed.is_some() == orchestration.is_some(),
            "{name} is given another's orchestration"
        );
        let has_failed =
            followed.is_some_and(|(.., ending)| ending.is_some_and(|it| it.followed_by.is_some()));
        require!(is_current || has_failed, "{name} has been replaced, and is said to be admitted");
        let running =
            all_own().find(|(_, one, ending)| ending.is_none() && one.goal == Goal::RolledOut);
        require!(
            running.is_none_or(|(_, one, _)| Some(one.id) == orchestration),
            "the rollout of {name} is not waited for"
        );
        Ok(())
    }
}
