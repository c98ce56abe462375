//! The keys that say how a workload is run: its relatives, its updates, what follows a failure, and
//! whether it is a job.

use berth_core::model::spec::{
    APP_LABEL, Job, MAX_INSTANCES_PER_GROUP, MonitorAction, Schedule, Spec, Update,
};

use super::field::{Field, Read};

pub(super) const KEYS: &[&str] = &[
    "app",
    "disabled",
    "parents",
    "children",
    "job",
    "schedule",
    "time_zone",
    "update",
    "monitor_action",
    "pre_monitor_action",
    "stonith",
];
const UPDATE: &[&str] =
    &["batch", "canaries", "canary_for", "healthy_after", "deadline", "auto_rollback"];

/// `spec` must have its labels.
pub(super) fn read(table: &Field, spec: &mut Spec) -> Read<()> {
    if let Some(field) = table.get("app") {
        let app = field.text()?;
        if spec.labels.insert(APP_LABEL.to_owned(), app.clone()).is_some_and(|label| label != app) {
            return Err(field.refuse("`app` is short for `labels.app`, which differs: drop one"));
        }
    }
    table.set("disabled", &mut spec.disabled, Field::flag)?;
    table.set("parents", &mut spec.parents, |field| field.list(Field::name))?;
    table.set("children", &mut spec.children, |field| field.list(Field::name))?;
    table.set("update", &mut spec.update, update)?;
    spec.job = job(table)?;

    let recovery = &mut spec.recovery;
    if let Some(field) = table.get("monitor_action") {
        let (action, fallback) = actions(&field)?;
        (recovery.monitor_action, recovery.fallback) = (Some(action), fallback);
    }
    let command = |field: &Field| field.command().map(Some);
    table.set("pre_monitor_action", &mut recovery.pre_monitor_action, command)?;
    table.set("stonith", &mut recovery.stonith, Field::flag)
}

/// From the `schedule` and `time_zone` of a workload or a resource.
pub(super) fn schedule(table: &Field) -> Read<Schedule> {
    let cron = table.require("schedule")?.text()?;
    let mut schedule = Schedule { cron, time_zone: "UTC".to_owned() };
    table.set("time_zone", &mut schedule.time_zone, Field::text)?;
    Ok(schedule)
}

fn job(table: &Field) -> Read<Option<Job>> {
    let is_job = table.get("job").map(|field| field.flag()).transpose()?;
    if table.get("schedule").is_none() {
        table.forbid(&["time_zone"], "a time zone is for a `schedule`, and there is none")?;
        return Ok((is_job == Some(true)).then(Job::default));
    }
    if is_job == Some(false) {
        table.forbid(&["job"], "a workload with a `schedule` is a job: drop one")?;
    }
    Ok(Some(Job { schedule: Some(schedule(table)?) }))
}

fn update(table: &Field) -> Read<Update> {
    table.check_keys(UPDATE)?;
    let (mut update, count) = (Update::default(), |n: &Field| n.count(MAX_INSTANCES_PER_GROUP));
    table.set("batch", &mut update.batch, count)?;
    table.set("canaries", &mut update.canaries, count)?;
    table.set("canary_for", &mut update.canary_for, Field::duration)?;
    table.set("healthy_after", &mut update.healthy_after, Field::duration)?;
    table.set("deadline", &mut update.deadline, Field::duration)?;
    table.set("auto_rollback", &mut update.auto_rollback, Field::flag)?;
    Ok(update)
}

fn actions(field: &Field) -> Read<(MonitorAction, Option<MonitorAction>)> {
    if !field.value.is_array() {
        return Ok((field.variant()?, None));
    }
    match field.list(Field::variant)?[..] {
        [action] => Ok((action, None)),
        [action, fallback] => Ok((action, Some(fallback))),
        _ => Err(field.refuse("give an action and its fallback, as in [\"reboot\", \"switch\"]")),
    }
}
