//! All that a node has been assigned, and which of it needs a look. One pass brings the keeper's
//! trees in line with it, and gathers what to report.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::address::AddressRunner;
use super::assignments::Assignments;
use super::declared::Declarer;
use super::errand::ErrandRunner;
use super::instance::InstanceRunner;
use super::preparation::Preparation;
use super::role::Partner;
use super::site::{Host, Runnable, SealedSecrets, Site};
use super::trees::{KnownTree, Trees};
use super::view::{Company, View};
use crate::format::Level;
use crate::keeper::Order;
use crate::model::spec::{DataPath, Hook, Pins, Resource};
use crate::model::{Epoch, GpuSet, Instant, Mark, Part, TreeId, WorkloadId, backoff, earliest};
use crate::state::{Errand, Placement, Progress, Purpose, Revision};
use crate::wire::{Effect, Outbox};

pub(super) const REPORT_INTERVAL: Duration = Duration::from_millis(400);
const MAX_REPORT_INTERVAL: Duration = Duration::from_millis(1600);
/// A node that waits for an update sends one in this many of its repeats.
const REPEATS_WHILE_BEHIND: u32 = 4;
/// The time to stop that is given to a tree that the cluster knows nothing of.
const STRAY_GRACE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Work {
    pub trees: Trees,
    /// The epochs whose secrets are to be asked for now.
    pub lack_secrets: Vec<Epoch>,
    runners: BTreeMap<Epoch, Runner>,
    to_reconcile: BTreeSet<Epoch>,
    timers: BTreeSet<(Instant, Epoch)>,
}

/// An epoch is a placement's, an errand's or an address's, and uses only the runner of its kind.
#[derive(Default)]
pub(super) struct Runner {
    pub preparation: Preparation,
    pub declarer: Declarer,
    pub instance: InstanceRunner,
    errand: ErrandRunner,
    address: AddressRunner,
    /// Its preparation has begun while one of its mirrors was not open.
    lacks_mirrors: bool,
    secrets: Option<SealedSecrets>,
    next_ask: Instant,
    /// The grant that the errand serves, which may be waiting for its end.
    serves: Option<Epoch>,
    /// The last report, when it is to be repeated, and how often it has been.
    reported: Option<(Progress, Instant, u32)>,
    timer: Option<Instant>,
}

impl Work {
    pub fn runner(&mut self, epoch: Epoch) -> &mut Runner {
        self.to_reconcile.insert(epoch);
        self.runners.entry(epoch).or_default()
    }

    pub fn deliver(&mut self, epoch: Epoch, secrets: SealedSecrets) {
        if self.runners.get(&epoch).is_some_and(|runner| runner.secrets.is_none()) {
            self.runner(epoch).secrets = Some(secrets);
        }
    }

    pub fn touch(&mut self, epochs: impl IntoIterator<Item = Epoch>) {
        self.to_reconcile.extend(epochs);
    }

    pub fn touch_all(&mut self, assignments: &Assignments) {
        let assigned = assignments.epochs();
        self.to_reconcile.extend(self.runners.keys().copied().chain(assigned));
    }

    /// Drops all pending work, until the next `touch_all`.
    pub fn suspend(&mut self) {
        self.to_reconcile.clear();
        self.timers.clear();
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.timers.first().map(|&(at, _)| at)
    }

    pub fn reconcile(
        &mut self,
        assignments: &Assignments,
        host: Host,
        out: &mut Outbox,
    ) -> Vec<(Epoch, Progress)> {
        while let Some(&(at, epoch)) = self.timers.first()
            && at <= host.now
        {
            self.timers.pop_first();
            self.to_reconcile.insert(epoch);
        }
        let mut items = Vec::new();
        for epoch in self.take_due(assignments) {
            let mut runner = self.runners.remove(&epoch).unwrap_or_default();
            runner.timer.take().into_iter().for_each(|at| _ = self.timers.remove(&(at, epoch)));
            let placed = assignments.placements.get(&epoch).map(|placement| &placement.revision);
            let revision = placed.or_else(|| Some(&assignments.errands.get(&epoch)?.revision));
            let ask =
                revision.and_then(|of| self.ask_for_secrets(&mut runner, epoch, of, host.now));
            let (progress, wake) =
                match (assignments.placements.get(&epoch), assignments.errands.get(&epoch)) {
                    (Some(placement), _) => {
                        self.place(&mut runner, placement, assignments, host, out)
                    }
                    (None, Some(errand)) => self.run(&mut runner, errand, assignments, host, out),
                    (None, None) if let Some(address) = assignments.addresses.get(&epoch) => {
                        runner.address.run(address, &mut self.trees, host, out)
                    }
                    (None, None) if self.trees.of(epoch).next().is_some() => {
                        (None, self.stop_stray(epoch, host.now, out))
                    }
                    (None, None) => {
                        self.trees.forget(epoch, out);
                        out.effect(Effect::Release(epoch));
                        continue;
                    }
                };
            items.extend(
                runner
                    .report(progress.filter(|_| host.lease.is_some()), host.is_behind, host.now)
                    .map(|news| (epoch, news)),
            );
            let repeat = runner.reported.as_ref().map(|&(_, at, _)| at);
            runner.timer = earliest([wake, repeat, ask]);
            self.timers.extend(runner.timer.map(|at| (at, epoch)));
            self.runners.insert(epoch, runner);
        }
        items
    }

    /// Asks for the epoch's secrets if it lacks them. Returns when to ask again.
    fn ask_for_secrets(
        &mut self,
        runner: &mut Runner,
        epoch: Epoch,
        revision: &Revision,
        now: Instant,
    ) -> Option<Instant> {
        if revision.spec.template.secret_names().next().is_none() {
            runner.secrets = Some(SealedSecrets::new());
        }
        if runner.secrets.is_none() && runner.next_ask <= now {
            runner.next_ask = now + REPORT_INTERVAL;
            self.lack_secrets.push(epoch);
        }
        runner.secrets.is_none().then_some(runner.next_ask)
    }

    /// The epochs that need a look, with all that wait on them. Standbys and errands come before
    /// the instances that depend on them.
    fn take_due(&mut self, assignments: &Assignments) -> Vec<Epoch> {
        let mut due = std::mem::take(&mut self.to_reconcile);
        let served: Vec<_> =
            due.iter().filter_map(|epoch| self.runners.get(epoch)?.serves).collect();
        due.extend(served.into_iter().filter(|epoch| assignments.placements.contains_key(epoch)));
        let placements = due.iter().filter_map(|epoch| assignments.placements.get(epoch));
        let entwined = |placement: &&Placement| {
            !assignments.errands.is_empty()
                || placement.template().standby_resources().next().is_some()
        };
        let errands = due.iter().filter_map(|epoch| assignments.errands.get(epoch));
        let workloads: BTreeSet<WorkloadId> =
            (placements.filter(entwined).map(|placement| placement.revision.workload))
                .chain(errands.map(|errand| errand.revision.workload))
                .collect();
        if !workloads.is_empty() {
            let placements =
                assignments.placements.values().map(|one| (one.epoch, one.revision.workload));
            let errands =
                assignments.errands.values().map(|one| (one.epoch, one.revision.workload));
            due.extend(
                placements
                    .chain(errands)
                    .filter(|(_, id)| workloads.contains(id))
                    .map(|(epoch, _)| epoch),
            );
        }
        let mut due = Vec::from_iter(due);
        due.sort_by_key(|epoch| {
            assignments.placements.get(epoch).is_some_and(|one| !one.revision.standby)
        });
        due
    }

    fn place(
        &mut self,
        runner: &mut Runner,
        placement: &Placement,
        assignments: &Assignments,
        host: Host,
        out: &mut Outbox,
    ) -> (Option<Progress>, Option<Instant>) {
        let volumes = assignments.volumes_of(placement.epoch);
        let is_to_start = self.is_to_start_what_declares(placement);
        let unkept =
            is_to_start.then(|| runner.declarer.unkept(&placement.revision, volumes)).flatten();
        let is_unknown = is_to_start && host.level > Level::One && !runner.declarer.is_known();
        // What a census found is taken over as it is, but may turn out to be gone in this very pass.
        let is_adopted = placement.found.is_some();
        let may_start = !is_adopted || (unkept.is_none() && !is_unknown);
        let is_own = !is_adopted || runner.instance.has_lost_what_was_found(placement);
        let unkept = runner.await_declarations(unkept.filter(|_| is_own), is_unknown && is_own);
        let mut found =
            || (is_to_start && is_own).then(|| runner.await_pins(placement, out)).flatten();
        match unkept.map(Progress::KeepsData).or_else(|| found().map(Progress::Found)) {
            // The node can say neither until it has heard that the floor was raised.
            Some(_) if host.level == Level::One => return (None, Some(host.now + REPORT_INTERVAL)),
            Some(request) => return (Some(request), None),
            None => {}
        }
        let is_prepared = runner.instance.is_to_adopt(placement, &self.trees);
        let are_open = host.storage.has_all_open(volumes);
        let has_mirrors = runner.await_mirrors(placement, are_open, is_prepared);
        let given = &placement.revision;
        let filled = runner.declarer.fill_in(placement, volumes);
        let placement = filled.as_ref().unwrap_or(placement);
        let awaits_child = host.is_closing && self.runs_child_of(&placement.revision, assignments);
        let company = Company { awaits_child, ..self.company(placement, assignments) };
        let Placement { epoch, slot, gpus, ref revision, ref ports, .. } = *placement;
        let subject = Runnable {
            epoch,
            slot,
            revision,
            given,
            pins: placement.pins.as_ref(),
            fenced: placement.is_fenced(),
            anchored: placement.orders.anchored,
            gpus,
            ports,
            overlay: &placement.overlay,
            volumes,
            secrets: runner.secrets.as_ref(),
            partners: &company.partners,
            found: placement.found.as_deref(),
            granted: !placement.is_reserved(),
            declared: runner.declarer.is_known(),
            errand: None,
        };
        let mut site = Site { host, subject, trees: &mut self.trees, out, wake: None };
        let (view, preparation) = (View { placement, company: &company }, &mut runner.preparation);
        let progress =
            runner.instance.reconcile(view, preparation, may_start && has_mirrors, &mut site);
        let progress = progress
            .filter(|it| *it != Progress::Stopped || !host.storage.is_closing_one_of(volumes));
        let is_held_back = !may_start && runner.instance.has_lost_what_was_found(placement);
        (progress, earliest([site.wake, is_held_back.then_some(host.now + REPORT_INTERVAL)]))
    }

    /// Whether a resource that has an image or an agent is not running, and may have to start.
    fn is_to_start_what_declares(&self, placement: &Placement) -> bool {
        let mut resources = (0..).zip(&placement.template().resources);
        (placement.is_reserved() || placement.is_granted())
            && resources.any(|(index, resource): (u8, &Resource)| {
                let runs = resource.is_started()
                    && resource.standby.is_some() == placement.revision.standby;
                let tree = TreeId { epoch: placement.epoch, part: Part::Resource(index) };
                runs && resource.declares() && self.trees.get(tree).is_none()
            })
    }

    fn run(
        &mut self,
        runner: &mut Runner,
        errand: &Errand,
        assignments: &Assignments,
        host: Host,
        out: &mut Outbox,
    ) -> (Option<Progress>, Option<Instant>) {
        let grant = errand
            .instance
            .map(|epoch| assignments.placements.get(&epoch).filter(|grant| grant.is_granted()));
        let Errand { epoch, slot, ref revision, ref env, instance, .. } = *errand;
        runner.serves = instance;
        let company = grant.flatten().map(|grant| self.company(grant, assignments));
        let company = company.unwrap_or_default();
        let ports = grant.flatten().map_or(&[][..], |grant| &grant.ports);
        let subject = Runnable {
            epoch,
            slot,
            revision,
            given: revision,
            pins: grant.flatten().and_then(|grant| grant.pins.as_ref()),
            fenced: true,
            anchored: false,
            gpus: GpuSet::default(),
            ports,
            overlay: &[],
            volumes: assignments.volumes_of(epoch),
            secrets: runner.secrets.as_ref(),
            partners: &company.partners,
            found: None,
            granted: true,
            declared: false,
            errand: Some((instance, env)),
        };
        let wanted = !errand.called_off
            && !host.is_closing
            && grant.is_none_or(|grant| {
                grant.is_some_and(|grant| {
                    grant.is_up() || errand.purpose == Purpose::Hook(Hook::Migrate)
                })
            });
        let mut site = Site { host, subject, trees: &mut self.trees, out, wake: None };
        (
            runner
                .errand
                .run(errand, wanted, &mut runner.preparation, &mut site)
                .map(Progress::ErrandEnded),
            site.wake,
        )
    }

    /// Stops the trees of an epoch that is no longer assigned. What was adopted under it has been
    /// handed back, and so is let go and left running.
    fn stop_stray(&mut self, epoch: Epoch, now: Instant, out: &mut Outbox) -> Option<Instant> {
        let is_as_found =
            |tree: &KnownTree| tree.adopted && !tree.stopping && tree.stop_failure.is_none();
        let trees = Vec::from_iter(self.trees.of(epoch).map(|(id, tree)| (id, is_as_found(tree))));
        let end = |(id, adopted)| match adopted {
            true => {
                out.order(Order::LetGo(id));
                Some(now + REPORT_INTERVAL)
            }
            false => self.trees.stop(id, STRAY_GRACE, now, out),
        };
        earliest(trees.into_iter().map(end))
    }

    fn company(&self, placement: &Placement, assignments: &Assignments) -> Company {
        let errands = || {
            assignments.errands.values().filter(|errand| errand.instance == Some(placement.epoch))
        };
        let partner = |resource: &Resource| {
            resource.standby.filter(|_| !placement.revision.standby)?;
            let standby = assignments.placements.values().find(|other| {
                other.revision.standby
                    && other.revision.workload == placement.revision.workload
                    && !other.is_reserved()
            })?;
            let index =
                standby.template().resources.iter().position(|other| other.id == resource.id)?;
            let runs = self
                .runners
                .get(&standby.epoch)
                .is_some_and(|runner| runner.instance.resource_is_up(index));
            let tree = TreeId { epoch: standby.epoch, part: Part::Resource(index as u8) };
            Some(Partner { tree, up: runs && standby.is_granted() })
        };
        Company {
            partners: placement.template().resources.iter().map(partner).collect(),
            errand_running: errands().any(|errand| self.trees.of(errand.epoch).next().is_some()),
            migrating: errands().any(|errand| errand.purpose == Purpose::Hook(Hook::Migrate)),
            awaits_child: false,
        }
    }

    fn runs_child_of(&self, parent: &Revision, assignments: &Assignments) -> bool {
        let is_child = |child: &Revision| {
            child.full_name().namespace == parent.full_name().namespace
                && (child.spec.parents.contains(&parent.spec.name)
                    || parent.spec.children.contains(&child.spec.name))
        };
        // What will not stop is not waited for.
        let runs = |epoch| {
            let trees = || self.trees.of(epoch).map(|(_, tree)| tree);
            trees().next().is_some() && trees().all(|tree| tree.stop_failure.is_none())
        };
        assignments.placements.values().any(|it| is_child(&it.revision) && runs(it.epoch))
    }
}

impl Runner {
    /// Sees to it that a grant is prepared with its mirrors open. Returns whether it may start.
    /// One that `is_prepared` by an earlier run of the agent had them open then.
    fn await_mirrors(&mut self, placement: &Placement, are_open: bool, is_prepared: bool) -> bool {
        match self.preparation {
            _ if is_prepared => {}
            Preparation::NotBegun | Preparation::AwaitsVolume => self.lacks_mirrors = !are_open,
            Preparation::Done(_) if self.lacks_mirrors && are_open && placement.is_granted() => {
                (self.preparation, self.lacks_mirrors) = (Preparation::NotBegun, false);
            }
            _ => {}
        }
        are_open && !self.lacks_mirrors
    }

    /// Sees to it that nothing starts before its declarations are known and its images' data has a
    /// volume. Returns the paths that are `unkept`, once it is time to ask for one.
    fn await_declarations(
        &mut self,
        unkept: Option<BTreeSet<DataPath>>,
        is_unknown: bool,
    ) -> Option<BTreeSet<DataPath>> {
        match (&self.preparation, &unkept) {
            (Preparation::Done(_) | Preparation::AwaitsVolume, Some(_)) => {
                self.preparation = Preparation::AwaitsVolume;
                return unkept;
            }
            (Preparation::AwaitsVolume, None) => self.preparation = Preparation::NotBegun,
            (Preparation::Done(_), None) if is_unknown => self.preparation = Preparation::NotBegun,
            _ => {}
        }
        None
    }

    /// Sees to it that nothing starts from an image that the cluster has not settled on. Returns the
    /// images that were found, while it has yet to.
    fn await_pins(&mut self, placement: &Placement, out: &mut Outbox) -> Option<Pins> {
        let Preparation::Done(_) = self.preparation else { return None };
        let (found, settled) = (self.declarer.pins(), |id| placement.pins.as_ref()?.get(id));
        if found.iter().any(|(id, pin)| settled(id).is_some_and(|it| !it.is_like(pin))) {
            out.mark(Mark::ImageOvertaken);
            self.preparation = Preparation::NotBegun;
            return None;
        }
        found.keys().any(|id| settled(id).is_none()).then(|| found.clone())
    }

    /// A report is repeated until the assignments show it, ever less often: the cause may be a leader
    /// that has too much to do. A node that `is_behind` skips most repeats, since its answer may be on the way.
    fn report(
        &mut self,
        progress: Option<Progress>,
        is_behind: bool,
        now: Instant,
    ) -> Option<Progress> {
        let repeats = match &self.reported {
            Some((last, at, _)) if Some(last) == progress.as_ref() && now < *at => return None,
            Some((last, _, repeats)) if Some(last) == progress.as_ref() => repeats + 1,
            _ => 0,
        };
        let again = now + backoff(REPORT_INTERVAL, MAX_REPORT_INTERVAL, repeats);
        self.reported = progress.clone().map(|progress| (progress, again, repeats));
        progress.filter(|_| repeats.is_multiple_of(REPEATS_WHILE_BEHIND) || !is_behind)
    }
}

#[test]
fn a_report_is_repeated_ever_less_often_and_news_does_not_wait() {
    let mut runner = Runner::default();
    let at = |millis| Instant::ZERO + Duration::from_millis(millis);
    let is_behind = |millis| (2000..5000).contains(&millis);
    let is_sent =
        |&ms: &u64| runner.report(Some(Progress::Stopped), is_behind(ms), at(ms)).is_some();
    assert_eq!(Vec::from_iter((0..5000).filter(is_sent)), [0, 400, 1200, 4400]);
    assert!(runner.report(Some(Progress::Prepared([].into())), true, at(5000)).is_some());
}
