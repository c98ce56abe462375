//! Writes the core's events to the node's own log.

use berth_base::warnings::is_news;
use berth_core::model::LogEvent;

pub(crate) fn record(event: &LogEvent) {
    let (mut workload, mut slot, mut epoch) = (None, None, None);
    let kind = match event {
        LogEvent::Leader { .. } => "leader",
        LogEvent::LeaseAcquired(_) => "lease_acquired",
        LogEvent::LeaseLapsed(_) => "lease_lapsed",
        LogEvent::ExpiryProposed(_) => "expiry_proposed",
        LogEvent::Starting { workload: name, slot: number, epoch: grant } => {
            (workload, slot, epoch) = (Some(name.to_string()), Some(*number), Some(grant.0));
            "starting"
        }
        LogEvent::Exited { epoch: grant, .. } => {
            epoch = Some(grant.0);
            "exited"
        }
        LogEvent::DiskFailing(_) => "disk_failing",
        LogEvent::StateDisputed { .. } => "state_disputed",
        LogEvent::StateOutvoted { .. } => "state_outvoted",
        LogEvent::StateTrusted => "state_trusted",
        LogEvent::DiskRecovered => "disk_recovered",
        LogEvent::CannotErase { .. } => "cannot_erase",
        LogEvent::Ignored { .. } => "ignored",
        LogEvent::CannotApply { .. } => "cannot_apply",
        LogEvent::Locked(_) => "locked",
    };
    let text = event.to_string();
    if !event.is_warning() {
        tracing::info!(event = kind, workload, slot, epoch, "{text}");
    } else if is_news(&text) {
        tracing::warn!(event = kind, workload, slot, epoch, "{text}");
    }
}
