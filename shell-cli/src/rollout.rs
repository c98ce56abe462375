//! Waiting until workloads that were just committed run, or are seen to fail.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use berth_net::api::status::{Instance, Status, StatusQuery, Workload};
use berth_net::api::workloads::{Applied, AppliedWorkload};
use berth_net::client::Client;
use serde_json::json;

use crate::global::short_name;
use crate::output::{self, printable};
use crate::wait::{Progress, Wait};
use crate::{Failure, Global};

/// Even a command that fails at once is running for a moment, so success takes this long.
const STEADY: Duration = Duration::from_secs(1);
const STEADY_AFTER_AN_EXIT: Duration = Duration::from_secs(5);
/// An instance that exits after this many restarts "keeps exiting".
const MAX_RESTARTS: u32 = 2;
/// More names than this are only counted.
const MAX_NAMED: usize = 5;

/// Says what was committed, and unless it is told to detach, waits for the result and says that.
pub(crate) async fn follow(
    client: &mut Client,
    applied: &Applied,
    wait: &Wait,
    global: &Global,
) -> Result<(), Failure> {
    announce(applied, global)?;
    if wait.detach {
        return if global.json { output::json(applied) } else { Ok(()) };
    }
    let only = Some(&applied.workloads).filter(|workloads| workloads.len() == 1);
    let name = only.and_then(|workloads| workloads[0].name.parse().ok());
    let query =
        StatusQuery { namespace: applied.namespace.parse().ok(), name, ..Default::default() };
    let mut rollout = Rollout::new(applied);
    let judge = |status: &Status| rollout.judge(&status.workloads, Instant::now());
    let status = wait.until(client, &query, judge).await?;
    let workloads = rollout.ours(&status.workloads)?;
    if !global.json {
        return workloads.into_iter().try_for_each(|workload| output::print(summary(workload)));
    }
    let with_verdict = |(workload, applied): (&Workload, &AppliedWorkload)| {
        let mut workload = json!(workload);
        workload["verdict"] = applied.verdict.as_str().into();
        workload
    };
    let workloads: Vec<_> =
        workloads.into_iter().zip(&applied.workloads).map(with_verdict).collect();
    output::json(&json!({ "namespace": applied.namespace, "workloads": workloads }))
}

pub(crate) fn announce(applied: &Applied, global: &Global) -> Result<(), Failure> {
    for AppliedWorkload { name, revision, verdict } in &applied.workloads {
        let name = short_name(&applied.namespace, name);
        let revision = revision.map(|number| format!(" (revision {number})")).unwrap_or_default();
        if !global.json {
            output::print(format_args!("{name}: {verdict}{revision}"))?;
        }
    }
    Ok(())
}

/// The names, or how many `things` there are.
pub(crate) fn some_of(names: BTreeSet<&str>, things: &str) -> String {
    match names.len() {
        0..=MAX_NAMED => Vec::from_iter(names).join(", "),
        many => format!("{many} {things}"),
    }
}

struct Rollout<'a> {
    applied: &'a Applied,
    /// How long everything must stay as it is.
    steady: Duration,
    /// The instances of the settled workloads, and since when they have been just so.
    settled: Option<(Vec<Instance>, Instant)>,
}

impl<'a> Rollout<'a> {
    fn new(applied: &'a Applied) -> Self {
        let unchanged = applied.workloads.iter().all(|workload| workload.verdict == "unchanged");
        Self { applied, steady: if unchanged { Duration::ZERO } else { STEADY }, settled: None }
    }

    fn judge(&mut self, listed: &[Workload], now: Instant) -> Result<Progress, Failure> {
        let workloads = self.ours(listed)?;
        for workload in &workloads {
            for instance in workload.instances.iter().filter(|instance| !instance.outdated) {
                check(workload, instance)?;
                if instance.last_exit.is_some() {
                    self.steady = STEADY_AFTER_AN_EXIT;
                } else if instance.restarts > 0 {
                    self.steady = self.steady.max(STEADY);
                }
            }
        }
        if let Some(workload) = workloads.iter().find(|workload| !is_at_rest(workload)) {
            (self.settled, self.steady) = (None, self.steady.max(STEADY));
            return Ok(Progress::waiting(pending(workload)));
        }
        let instances = || workloads.iter().flat_map(|workload| &workload.instances);
        self.settled.take_if(|(before, _)| !before.iter().eq(instances()));
        let fresh = || (instances().cloned().collect(), now);
        let since = self.settled.get_or_insert_with(fresh).1;
        Ok(match self.steady.saturating_sub(now - since) {
            Duration::ZERO => Progress::Done,
            left => Progress::Waiting {
                what: "checking that it stays up".into(),
                look_again: Some(left),
            },
        })
    }

    /// In the order in which they were applied.
    fn ours<'b>(&self, listed: &'b [Workload]) -> Result<Vec<&'b Workload>, Failure> {
        let listed: BTreeMap<_, _> = listed.iter().map(|one| (&one.name, one)).collect();
        let find = |applied: &AppliedWorkload| match listed.get(&applied.name) {
            Some(&now) if Some(now.revision) == applied.revision && now.status != "deleting" => {
                Ok(now)
            }
            _ => {
                let name = short_name(&self.applied.namespace, &applied.name);
                let message = format!("{name} expired, or another command changed or deleted it");
                Err(Failure::failed("superseded", message).after_commit())
            }
        };
        self.applied.workloads.iter().map(find).collect()
    }
}

/// Settled, or as near to it as it gets without an operator.
pub(crate) fn is_at_rest(workload: &Workload) -> bool {
    let waiting = workload.instances.iter().filter(|instance| instance.needs_operator());
    let waiting: BTreeSet<_> = waiting.map(|instance| instance.slot).collect();
    let rests = |instance: &Instance| {
        let runs = instance.state == "running" && !instance.outdated;
        runs || instance.state == "lost" || waiting.contains(&instance.slot)
    };
    workload.settled || (!waiting.is_empty() && workload.instances.iter().all(rests))
}

pub(crate) fn check(workload: &Workload, instance: &Instance) -> Result<(), Failure> {
    let (code, cause) = match (&instance.last_exit, &instance.waiting) {
        _ if instance.state == "lost" || instance.orphaned.is_some() => return Ok(()),
        (Some(exit), _) if exit.reason == "not_started" => ("cannot_start", exit.message.clone()),
        (Some(exit), _) if exit.reason != "fenced" && instance.restarts >= MAX_RESTARTS => {
            let restarts = instance.restarts;
            (
                "keeps_exiting",
                format!("keeps exiting: after {restarts} restarts it {}", exit.message),
            )
        }
        (_, Some(wait)) if wait.reason == "retry" => {
            ("cannot_start", format!("is {}", wait.message))
        }
        _ => return Ok(()),
    };
    let name = short_name(&workload.namespace, &workload.name);
    let node = instance.node.as_deref().unwrap_or_default();
    let message = format!("{name} (slot {} on {node}) {}", instance.slot, printable(&cause));
    Err(Failure::failed(code, message).advise(format!(
        "It stays applied and is tried again. See `berth logs {name}`, then apply a mended file or \
         run `berth delete {name}`."
    )))
}

pub(crate) fn pending(workload: &Workload) -> String {
    let Workload { running, target, instances, .. } = workload;
    let name = short_name(&workload.namespace, &workload.name);
    let behind = instances.iter().find(|instance| instance.state != "running");
    let detail = behind.map_or("replacing earlier instances".to_owned(), crate::status::describe);
    format!("{name}: {running} of {target} running; {detail}")
}

pub(crate) fn summary(workload: &Workload) -> String {
    let name = short_name(&workload.namespace, &workload.name);
    let running = workload.instances.iter().filter(|instance| instance.state == "running");
    let nodes: BTreeSet<_> = running.filter_map(|instance| instance.node.as_deref()).collect();
    let place =
        if nodes.is_empty() { String::new() } else { format!(" on {}", some_of(nodes, "nodes")) };
    let stuck = workload.instances.iter().find(|instance| instance.needs_operator());
    let note = stuck.map(crate::status::describe).or_else(|| crate::status::life(workload));
    match note.map(|note| printable(&note)) {
        Some(note) if workload.stopped.is_some() => {
            format!("{name}: {note}; `berth start {name}` runs it")
        }
        note => {
            let note = note.map(|note| format!("; {note}")).unwrap_or_default();
            format!("{name}: {} of {} running{place}{note}", workload.running, workload.target)
        }
    }
}

#[cfg(test)]
mod tests {
    use berth_net::api::status::Exit;

    use super::*;

    fn applied(verdict: &str) -> Applied {
        let workload =
            AppliedWorkload { name: "db".into(), revision: Some(2), verdict: verdict.into() };
        Applied { namespace: "default".into(), workloads: vec![workload], queue_id: None }
    }

    fn db(restarts: u32, exit: Option<&str>) -> [Workload; 1] {
        let last_exit = exit.map(|reason| Exit {
            reason: reason.into(),
            code: None,
            signal: None,
            message: reason.into(),
        });
        let state = if exit.is_some() { "exited" } else { "running" }.into();
        [Workload {
            namespace: "default".into(),
            name: "db".into(),
            status: "up".into(),
            revision: 2,
            fenced: true,
            running: exit.is_none().into(),
            target: 1,
            settled: exit.is_none(),
            instances: vec![Instance { state, restarts, last_exit, ..Instance::default() }],
            ..Workload::default()
        }]
    }

    #[test]
    fn a_new_workload_is_done_once_it_has_stayed_up_and_an_unchanged_one_at_once() {
        let (created, unchanged, now) = (applied("created"), applied("unchanged"), Instant::now());
        let mut rollout = Rollout::new(&created);
        assert_ne!(rollout.judge(&db(0, None), now).unwrap(), Progress::Done);
        assert_eq!(rollout.judge(&db(0, None), now + STEADY).unwrap(), Progress::Done);
        assert_eq!(Rollout::new(&unchanged).judge(&db(0, None), now).unwrap(), Progress::Done);
    }

    #[test]
    fn a_restart_between_two_looks_starts_the_count_again() {
        let (created, now) = (applied("created"), Instant::now());
        let mut rollout = Rollout::new(&created);
        rollout.judge(&db(0, None), now).unwrap();
        assert_ne!(rollout.judge(&db(1, None), now + STEADY).unwrap(), Progress::Done);
    }

    #[test]
    fn one_exit_is_forgiven_but_a_third_or_a_failure_to_start_is_not() {
        let (created, now) = (applied("created"), Instant::now());
        let judge = |workloads: [Workload; 1]| Rollout::new(&created).judge(&workloads, now);
        assert!(judge(db(0, Some("exited"))).is_ok());
        assert!(judge(db(MAX_RESTARTS, Some("exited"))).is_err());
        assert!(judge(db(0, Some("not_started"))).is_err());
    }

    #[test]
    fn the_crashes_of_the_revision_being_replaced_do_not_fail_its_fix() {
        let mut workloads = db(9, Some("exited"));
        workloads[0].instances[0].outdated = true;
        assert!(Rollout::new(&applied("updated")).judge(&workloads, Instant::now()).is_ok());
    }

    #[test]
    fn a_later_revision_is_not_taken_for_ours() {
        let mut workloads = db(0, None);
        workloads[0].revision += 1;
        assert!(Rollout::new(&applied("unchanged")).judge(&workloads, Instant::now()).is_err());
    }
}
