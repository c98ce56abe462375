//! What `berth status NAME` adds below the instances. A plain, healthy workload gets one line.

use berth_api::client::Client;
use berth_api::instances::{Instance, Resource};
use berth_api::orchestrations::{Orchestration, OrchestrationsQuery};
use berth_api::runs::Run;
use berth_api::status::workload::{Relative, Replicas, Workload};

use crate::describe::last_lines::LastLines;
use crate::describe::orchestrations::{doing, ending, has_failed, task};
use crate::describe::phrases::{self, joined, scheduled, slot_cell};
use crate::output::{coloured, printable, table, to_the_second};

/// What explains a workload's state, beyond what its own status says.
pub(super) struct Evidence {
    /// The workload's last orchestration, if that did not succeed.
    pub failed: Option<Orchestration>,
    pub logs: Option<LastLines>,
}

impl Evidence {
    /// Asks for the evidence. What cannot be had is left out, since the status is still worth
    /// showing.
    pub async fn gather(client: &mut Client, workload: &Workload, stale: bool) -> Self {
        let Workload { namespace, name, .. } = workload;
        let mut failed = None;
        if workload.orchestration.is_none() && (workload.overall != "up" || workload.halted) {
            let (namespace, name) = (namespace.parse().ok(), name.parse().ok());
            let query = OrchestrationsQuery { namespace, name, stale, ..Default::default() };
            let listed = client.orchestrations(query, None).await.ok();
            failed = listed.and_then(|mut listed| listed.value.items.pop()).filter(has_failed);
        }
        let blame =
            workload.failure.as_ref().or(failed.as_ref().and_then(|it| it.failure.as_ref()));
        let logs = match blame {
            Some(blame) => Some(LastLines::read(client, namespace, name, blame, stale).await),
            None => None,
        };
        Self { failed, logs }
    }
}

pub(super) fn sections(workload: &Workload, evidence: &Evidence) -> Vec<String> {
    let runs = workload.job.as_ref().filter(|job| !job.runs.is_empty());
    let sections = [
        Some(facts(workload, evidence.failed.as_ref())),
        resources(workload),
        crate::describe::routes::table(workload),
        runs.map(|job| runs_table(&job.runs)),
        evidence.logs.as_ref().and_then(LastLines::text),
    ];
    sections.into_iter().flatten().collect()
}

fn facts(workload: &Workload, failed: Option<&Orchestration>) -> String {
    let Replicas { total, ready, available, updated } = workload.replicas;
    let revision = [
        Some(workload.revision.to_string()),
        (workload.observed_revision != workload.revision)
            .then(|| format!("revision {} is still placed", workload.observed_revision)),
        workload.halted.then(|| "halted: `berth clear` goes on, `berth rollback` goes back".into()),
    ];
    let is_steady = [ready, available, updated] == [total; 3];
    let replicas =
        format!("{total} total, {ready} ready, {available} available, {updated} updated");
    let running = workload.orchestration.as_ref().map(|one| {
        let deadline = one.deadline.as_deref().unwrap_or_default();
        format!("{}, {}, until {deadline}: {}", one.id, task(one), doing(one))
    });
    let ended = failed.map(|one| format!("{}, {}, {}", one.id, task(one), ending(one)));
    let facts = [
        ("revision", joined(revision)),
        ("overall", Some(workload.overall.clone()).filter(|all| *all != workload.status)),
        ("replicas", Some(replicas).filter(|_| !is_steady && workload.target > 1)),
        ("provisioned", workload.provisioned.clone()),
        ("parents", relatives(&workload.parents)),
        ("children", relatives(&workload.children)),
        ("orchestration", running.or(ended)),
        ("failure", workload.failure.as_ref().map(phrases::blame)),
    ];
    let known = facts.into_iter().filter_map(|(label, text)| Some((label.to_owned(), text?)));
    let scheduled =
        workload.scheduled.iter().map(|one| (format!("{} {}", one.kind, one.id), scheduled(one)));
    let facts: Vec<_> = known.chain(scheduled).collect();
    let width = facts.iter().map(|(label, _)| label.len() + 1).max().unwrap_or_default();
    let line =
        |(label, text): (String, String)| printable(&format!("{:width$} {text}", label + ":"));
    Vec::from_iter(facts.into_iter().map(line)).join("\n")
}

fn relatives(relatives: &[Relative]) -> Option<String> {
    joined(relatives.iter().map(|one| Some(format!("{} is {}", one.name, one.status))))
}

/// Returns a table of resources, for the instances whose own rows do not say it all.
fn resources(workload: &Workload) -> Option<String> {
    let says_more = |instance: &&Instance| match &instance.resources[..] {
        [only] => only.restarts > 0,
        _ => workload.target <= 1 || instance.overall != "up" || instance.restarts > 0,
    };
    let row = |instance: &Instance, one: &Resource| {
        let exit = one.last_exit.as_ref().map(|exit| format!("last {}", exit.message));
        let note = joined([one.optional.then(|| "optional".to_owned()), exit]);
        [
            one.id.clone(),
            slot_cell(instance.slot),
            instance.node.clone().unwrap_or_default(),
            one.kind.clone(),
            coloured(&one.status),
            one.state.clone().unwrap_or_default(),
            one.pid.map(|pid| pid.to_string()).unwrap_or_default(),
            one.state.as_ref().map_or(String::new(), |_| {
                format!("{} ({} left)", one.restarts, one.restarts_left)
            }),
            printable(&note.unwrap_or_default()),
        ]
    };
    let instances = workload.instances.iter().chain(&workload.standbys).filter(says_more);
    let rows: Vec<_> = instances
        .flat_map(|instance| instance.resources.iter().map(|one| row(instance, one)))
        .collect();
    let header = ["RESOURCE", "SLOT", "NODE", "KIND", "STATUS", "STATE", "PID", "RESTARTS", "NOTE"];
    (!rows.is_empty()).then(|| table(header, rows))
}

fn runs_table(runs: &[Run]) -> String {
    let time = |at: &Option<String>| at.as_deref().map(to_the_second).unwrap_or_default();
    let row = |run: &Run| {
        let failure = run.exit.as_ref().filter(|_| run.state == "failed");
        [
            run.epoch.to_string(),
            run.node.clone().unwrap_or_default(),
            run.revision.to_string(),
            to_the_second(&run.started_at),
            time(&run.ended_at),
            coloured(&run.state),
            failure.map(|exit| printable(&exit.message)).unwrap_or_default(),
        ]
    };
    table(["EPOCH", "NODE", "REVISION", "STARTED", "ENDED", "RUN", "NOTE"], runs.iter().map(row))
}
