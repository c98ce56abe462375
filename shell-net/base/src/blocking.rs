//! Runs blocking work where it holds up none of the runtime's tasks.

use tokio::task::spawn_blocking;

pub async fn on_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    spawn_blocking(work).await.expect("a chore does not panic")
}
