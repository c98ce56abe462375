//! One node's lines on their way to a reader, who can tell their end from a break.

use std::sync::{Arc, OnceLock};

use tokio::sync::mpsc::Receiver;

use super::Line;

#[derive(Debug)]
pub struct LogFeed {
    pub(super) lines: Receiver<Line>,
    /// A sender that breaks off says why here, before it goes.
    pub broken: Arc<OnceLock<String>>,
}

impl LogFeed {
    /// Returns the next line, or `None` at the end. An error comes only after every line that did
    /// arrive.
    pub async fn next(&mut self) -> Result<Option<Line>, String> {
        match self.lines.recv().await {
            None => self.broken.get().cloned().map_or(Ok(None), Err),
            line => Ok(line),
        }
    }
}

impl From<Receiver<Line>> for LogFeed {
    fn from(lines: Receiver<Line>) -> Self {
        Self { lines, broken: Arc::default() }
    }
}
