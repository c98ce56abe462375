//! The last lines that a failed instance printed, to show beside its failure.

use berth_api::client::Client;
use berth_api::logs::{LogItem, LogLine, LogsQuery};
use berth_api::orchestrations::Blame;
use berth_core::model::FullName;

use crate::global::short_name;
use crate::output::printable;

const LINES: usize = 10;
const MAX_CHARACTERS: usize = 500;

pub(crate) struct LastLines {
    pub lines: Vec<LogLine>,
    /// The command that shows the whole log.
    command: String,
    /// Why some lines may be missing.
    gap: Option<String>,
}

impl LastLines {
    /// Reads the lines. It never fails, because the failure that they explain must still be told.
    pub async fn read(
        client: &mut Client,
        namespace: &str,
        name: &str,
        blame: &Blame,
        stale: bool,
    ) -> Self {
        let command = format!("berth logs {} --epoch {}", short_name(namespace, name), blame.epoch);
        let (mut lines, mut gap) = (Vec::new(), None);
        let read = async {
            let workload = FullName { namespace: namespace.parse()?, name: name.parse()? };
            let (epoch, tail) = (Some(blame.epoch), Some(LINES));
            let resource = blame.resource.as_deref().map(str::parse).transpose()?;
            let query = LogsQuery { epoch, resource, tail, stale, ..LogsQuery::default() };
            let mut logs = client.logs(&workload, query).await?;
            while let Some(item) = logs.next().await? {
                match item {
                    LogItem::Line(line) => lines.push(line),
                    LogItem::Gap { node, message } if Some(&node) == blame.node.as_ref() => {
                        gap = Some(message)
                    }
                    LogItem::Gap { .. } | LogItem::Heartbeat { .. } | LogItem::End => {}
                }
            }
            anyhow::Ok(())
        };
        let unread = read.await.err().map(|error| format!("its logs cannot be read: {error}"));
        Self { lines, command, gap: unread.or(gap) }
    }

    /// Returns the lines under a heading, or `None` if there is nothing to show.
    pub fn text(&self) -> Option<String> {
        let heading = self.lines.first().map(|_| format!("The last lines of `{}`:", self.command));
        let lines = self.lines.iter().map(|line| {
            format!("  | {}", console::truncate_str(&printable(&line.text), MAX_CHARACTERS, "..."))
        });
        let all = heading.into_iter().chain(lines).chain(self.gap.as_deref().map(printable));
        all.reduce(|text, line| format!("{text}\n{line}"))
    }
}
