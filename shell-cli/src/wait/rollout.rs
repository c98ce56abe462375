//! Telling of revisions that were just committed, and of how they turn out.

use std::collections::{BTreeMap, BTreeSet};

use berth_api::client::Client;
use berth_api::status::StatusQuery;
use berth_api::status::workload::Workload;
use berth_api::workloads::{Applied, AppliedWorkload};
use serde_json::json;

use super::{WaitFlags, follow, routes};
use crate::describe::phrases::summary;
use crate::failure::Failure;
use crate::global::{Global, short_name};
use crate::output;

/// Says what was committed, and unless it is told to detach, waits for the result and says that.
pub(crate) async fn follow(
    client: &mut Client,
    applied: &Applied,
    wait: &WaitFlags,
    global: &Global,
) -> Result<(), Failure> {
    announce(applied, global)?;
    if wait.detach {
        return if global.json { output::json(applied) } else { Ok(()) };
    }
    let ids: Vec<_> = applied.workloads.iter().filter_map(|one| one.orchestration_id).collect();
    let outcomes = follow::follow(client, &ids, wait).await?;
    let names = applied.workloads.iter().map(|one| one.name.as_str()).collect();
    let mut now = look(client, &applied.namespace, &names).await?;
    applied.workloads.iter().try_for_each(|one| check_job(one, now.get(&one.name)))?;
    let mut waits = true;
    for workload in now.values_mut() {
        // Whatever delays one workload's routes delays the others' too, so only one wait is made in
        // vain.
        if waits {
            *workload = routes::installed(client, workload.clone()).await?;
        }
        waits &= workload.routing.as_ref().is_none_or(|it| it.installed);
        crate::describe::routes::warn(workload);
    }
    let kept = |one: &AppliedWorkload| now.get(&one.name).filter(|_| one.verdict != "deleted");
    if !global.json {
        let mut workloads = applied.workloads.iter().filter_map(kept);
        return workloads.try_for_each(|workload| {
            output::print(summary(workload) + &crate::describe::routes::addresses(workload))
        });
    }
    let with_verdict = |one: &AppliedWorkload| {
        let mut workload = kept(one).map_or(json!(one), |workload| json!(workload));
        workload["verdict"] = json!(one.verdict);
        workload["orchestration_id"] = json!(one.orchestration_id);
        workload
    };
    let workloads: Vec<_> = applied.workloads.iter().map(with_verdict).collect();
    let namespace = &applied.namespace;
    output::json(&json!({ "namespace": namespace, "workloads": workloads, "outcomes": outcomes }))
}

/// A file that is applied again does not run its job again, and so does not make good a failed run.
fn check_job(applied: &AppliedWorkload, now: Option<&Workload>) -> Result<(), Failure> {
    let job = now.and_then(|it| it.job.as_ref()).filter(|job| job.next_run_at.is_none());
    let last = job
        .and_then(|job| job.runs.iter().rfind(|run| !run.taken_back))
        .filter(|run| run.due_at.is_none());
    match now.zip(last).filter(|(_, run)| applied.verdict == "unchanged" && run.state == "failed") {
        Some((workload, _)) => {
            let name = short_name(&workload.namespace, &applied.name);
            let failure = Failure::failed("job_failed", format!("the last run of {name} failed"));
            Err(failure.advise(format!("`berth start {name}` runs it again.")))
        }
        None => Ok(()),
    }
}

pub(crate) fn announce(applied: &Applied, global: &Global) -> Result<(), Failure> {
    for AppliedWorkload { name, revision, verdict, .. } in &applied.workloads {
        let name = short_name(&applied.namespace, name);
        let revision = revision.map(|number| format!(" (revision {number})")).unwrap_or_default();
        if !global.json {
            output::print(format_args!("{name}: {verdict}{revision}"))?;
        }
    }
    Ok(())
}

/// Reads these workloads after a change, and returns them by name. One that is gone is left out.
pub(crate) async fn look(
    client: &mut Client,
    namespace: &str,
    names: &BTreeSet<&str>,
) -> Result<BTreeMap<String, Workload>, Failure> {
    let name = names.first().filter(|_| names.len() == 1).and_then(|only| only.parse().ok());
    let query = StatusQuery { namespace: namespace.parse().ok(), name, ..Default::default() };
    let status =
        client.status(&query).await.map_err(|error| Failure::from(error).after_commit())?;
    let named = status.value.workloads.into_iter().filter(|one| names.contains(one.name.as_str()));
    Ok(named.map(|workload| (workload.name.clone(), workload)).collect())
}
