//! An orchestration in a few words.

use berth_api::orchestrations::Orchestration;

pub(crate) fn has_failed(one: &Orchestration) -> bool {
    !one.is_running() && !one.has_succeeded()
}

/// Names an orchestration, as in `the rollout of revision 2`.
pub(crate) fn task(one: &Orchestration) -> String {
    let noun = match one.goal.as_str() {
        "rolled_out" => return format!("the rollout of revision {}", one.revision),
        "started" => "start",
        "stopped" => "stop",
        "restarted" => "restart",
        "placed" => "move",
        "frozen" => "freeze",
        "unfrozen" => "unfreeze",
        "provisioned" => "provisioning",
        "unprovisioned" => "unprovisioning",
        "deleted" => "delete",
        "purged" => "purge",
        "scaled" => "scaling",
        "capped" => "change of limits",
        "resized" => "resize",
        "rolled_back" => "rollback",
        _ => "orchestration",
    };
    format!("the {noun}")
}

/// Says what a running orchestration waits for.
pub(crate) fn doing(one: &Orchestration) -> String {
    match &one.progress {
        Some(so_far) if so_far.total > 1 => {
            format!("{} of {} done; {}", so_far.done, so_far.total, so_far.message)
        }
        Some(so_far) => so_far.message.clone(),
        None => "taking its next step".to_owned(),
    }
}

/// Says how an orchestration ended, as in `failed: slot 0 on n1: it exited with code 3`.
pub(crate) fn ending(one: &Orchestration) -> String {
    let state = if one.state == "aborted" { "was aborted" } else { &one.state };
    one.reason.as_ref().map_or(state.to_owned(), |reason| format!("{state}: {reason}"))
}
