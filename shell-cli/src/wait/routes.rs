//! Waiting until a workload's routes are installed.

use std::time::{Duration, Instant};

use berth_api::client::Client;
use berth_api::status::StatusQuery;
use berth_api::status::workload::Workload;

use crate::failure::Failure;

const PATIENCE: Duration = Duration::from_secs(3);

/// Returns the workload once every ingress node has its routes, or after a short while.
pub(crate) async fn installed(
    client: &mut Client,
    mut workload: Workload,
) -> Result<Workload, Failure> {
    let query = StatusQuery {
        namespace: workload.namespace.parse().ok(),
        name: workload.name.parse().ok(),
        ..Default::default()
    };
    let (began, mut tag) = (Instant::now(), String::new());
    while workload.routing.as_ref().is_some_and(|it| !it.installed)
        && let Some(left) = PATIENCE.checked_sub(began.elapsed())
    {
        let mut status = client
            .next_status(&query, &tag, left)
            .await
            .map_err(|error| Failure::from(error).after_commit())?;
        let Some(newer) = status.value.workloads.pop() else { break };
        (workload, tag) = (newer, status.tag);
    }
    Ok(workload)
}
