//! Waiting for a cluster to reach a state.

use std::time::{Duration, Instant};

pub(crate) const PATIENCE: Duration = Duration::from_secs(180);

/// Looks every `interval` until it finds something. An error means "not yet".
pub(crate) async fn until<T>(
    what: &str,
    interval: Duration,
    mut look: impl AsyncFnMut() -> anyhow::Result<Option<T>>,
) -> T {
    let began = Instant::now();
    loop {
        match look().await {
            Ok(Some(found)) => return found,
            last => assert!(began.elapsed() < PATIENCE, "no {what}; last error: {:?}", last.err()),
        }
        tokio::time::sleep(interval).await;
    }
}
