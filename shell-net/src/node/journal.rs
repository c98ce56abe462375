//! Writes the core's events to the node's own log.

use berth_base::warnings::is_news;
use berth_core::model::LogEvent;

pub(super) fn record(event: &LogEvent) {
    let kind: &str = event.into();
    let (workload, slot, epoch) = match event {
        LogEvent::Starting { workload, slot, epoch } => {
            (Some(workload.to_string()), Some(*slot), Some(epoch.0))
        }
        LogEvent::Exited { epoch, .. } => (None, None, Some(epoch.0)),
        _ => (None, None, None),
    };
    let text = event.to_string();
    if !event.is_warning() {
        tracing::info!(event = kind, workload, slot, epoch, "{text}");
    } else if is_news(&text) {
        tracing::warn!(event = kind, workload, slot, epoch, "{text}");
    }
}
