//! Writes the core's events to the node's own log.

use berth_base::warnings::is_news;
use berth_core::node::Event;

pub(crate) fn record(event: &Event) {
    let (mut workload, mut slot, mut epoch) = (None, None, None);
    let kind = match event {
        Event::Leader { .. } => "leader",
        Event::LeaseAcquired(_) => "lease_acquired",
        Event::LeaseLapsed(_) => "lease_lapsed",
        Event::ExpiryProposed(_) => "expiry_proposed",
        Event::Starting { workload: name, slot: number, epoch: grant } => {
            (workload, slot, epoch) = (Some(name.to_string()), Some(*number), Some(grant.0));
            "starting"
        }
        Event::Exited { epoch: grant, .. } => {
            epoch = Some(grant.0);
            "exited"
        }
        Event::DiskFailing(_) => "disk_failing",
        Event::DiskRecovered => "disk_recovered",
        Event::CannotErase { .. } => "cannot_erase",
        Event::Ignored { .. } => "ignored",
        Event::CannotApply { .. } => "cannot_apply",
        Event::Locked(_) => "locked",
    };
    let text = event.to_string();
    if !event.is_warning() {
        tracing::info!(event = kind, workload, slot, epoch, "{text}");
    } else if is_news(&text) {
        tracing::warn!(event = kind, workload, slot, epoch, "{text}");
    }
}
