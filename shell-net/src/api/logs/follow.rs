//! New lines as they come, from every node that the workload is on or moves to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use berth_api::logs::cursor::Cursor;
use berth_api::logs::{HEARTBEAT, LogItem};
use berth_core::model::{NodeId, WallTime};
use berth_core::rules::status;
use berth_core::state::{Member, State};
use berth_host::logs::Query;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::{ToClient, ask_node, gap_item, line_item};
use crate::api::caller::Caller;
use crate::handle::Handle;

/// The pause between looks at the state.
const LOOK_INTERVAL: Duration = Duration::from_millis(50);
const REDIAL_INTERVAL: Duration = Duration::from_millis(500);
/// The time that a deleted workload's last lines get to arrive.
const LINGER: Duration = Duration::from_millis(500);

/// The ready nodes that have an instance.
type Hosts = BTreeMap<NodeId, Member>;

/// Follows the logs until the workload is gone. Returns `None` if the client went first, or this
/// server is ending.
pub(super) async fn run(
    caller: &Caller,
    mut state: Arc<State>,
    query: &Query,
    start: WallTime,
    cursors: BTreeMap<String, Cursor>,
    sink: &ToClient,
) -> Option<()> {
    let (current, mut followed) = (watch::Sender::new(Hosts::new()), BTreeSet::new());
    let (mut readers, mut heartbeat_at) = (JoinSet::new(), Instant::now());
    while let Some(workload) = state.workloads.named(&query.workload) {
        if heartbeat_at <= Instant::now() {
            sink.send(LogItem::Heartbeat { resume: start.0 }).await.ok()?;
            heartbeat_at = Instant::now() + HEARTBEAT;
        }
        let members = status::current_hosts(&state, workload)
            .into_iter()
            .filter_map(|node| state.members.get(node));
        let ready = members.filter(|member| member.live_lease().is_some());
        current.send_replace(ready.map(|member| (member.id, member.clone())).collect());
        for member in current.borrow().values().filter(|member| followed.insert(member.id)) {
            let reader = Reader {
                handle: caller.handle.clone(),
                query: query.clone(),
                cursor: cursors.get(member.name.as_str()).copied().unwrap_or(Cursor::at(start)),
                sink: sink.clone(),
            };
            readers.spawn(reader.run(member.id, current.subscribe()));
        }
        sleep(LOOK_INTERVAL).await;
        let wait = heartbeat_at.saturating_duration_since(Instant::now());
        state = caller.watch(state.version(), wait).await.ok()?;
    }
    sleep(LINGER).await;
    Some(())
}

struct Reader {
    handle: Handle,
    query: Query,
    cursor: Cursor,
    sink: ToClient,
}

impl Reader {
    async fn run(mut self, node: NodeId, mut hosts: watch::Receiver<Hosts>) -> Option<()> {
        let mut reported = false;
        loop {
            let member =
                hosts.wait_for(|hosts| hosts.contains_key(&node)).await.ok()?[&node].clone();
            let name = member.name.as_str();
            let cause = match ask_node(&self.handle, &member, &self.query).await {
                Ok(mut lines) => {
                    self.cursor.rewind();
                    loop {
                        let line = match lines.next().await {
                            Ok(Some(line)) => line,
                            Ok(None) => break "the connection to it broke".to_owned(),
                            Err(cause) => break cause,
                        };
                        if self.cursor.is_new(line.time) {
                            reported = false;
                            self.sink.send(line_item(name, line)).await.ok()?;
                        }
                    }
                }
                Err(cause) => cause,
            };
            if !std::mem::replace(&mut reported, true) {
                self.sink.send(gap_item(name, &cause)).await.ok()?;
            }
            sleep(REDIAL_INTERVAL).await;
        }
    }
}
