//! `berth history`, and the revisions that are made without a file: `scale` and `rollback`.

use berth_api::revisions::Revision;

use crate::describe::phrases::some_of;
use crate::failure::{Failure, unread};
use crate::flags::Freshness;
use crate::global::{GivenName, Global};
use crate::output::{printable, table, to_the_second};
use crate::wait::{WaitFlags, rollout};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Change the number of a workload's replicas
    #[command(after_help = "Example:\n  berth scale web 5")]
    Scale {
        /// NAME or NAMESPACE/NAME
        name: GivenName,
        #[arg(value_name = "N", allow_negative_numbers = true)]
        replicas: u32,
        #[command(flatten)]
        wait: WaitFlags,
    },
    /// Go back to an earlier revision's spec, as a new revision
    #[command(after_help = "Examples:\n  berth rollback web\n  berth rollback web --to-revision 3")]
    Rollback {
        /// NAME or NAMESPACE/NAME
        name: GivenName,
        /// [default: the newest that differs and did not fail]
        #[arg(long, value_name = "N")]
        to_revision: Option<u32>,
        #[command(flatten)]
        wait: WaitFlags,
    },
    /// List a workload's last revisions, and what each changed
    #[command(after_help = "Example:\n  berth history web")]
    History {
        /// NAME or NAMESPACE/NAME
        name: GivenName,
        #[command(flatten)]
        freshness: Freshness,
    },
}

pub(crate) async fn run(command: Command, global: &Global) -> Result<(), Failure> {
    let mut client = global.client()?;
    let (applied, wait) = match command {
        Command::Scale { name, replicas, wait } => {
            (client.scale(&global.resolve(name)?, replicas).await?, wait)
        }
        Command::Rollback { name, to_revision, wait } => {
            (client.rollback(&global.resolve(name)?, to_revision).await?, wait)
        }
        Command::History { name, freshness } => {
            let history = client.history(&global.resolve(name)?, freshness.stale).await;
            let history = history.map_err(unread)?;
            return global.show(&history, |history| overview(&history.revisions));
        }
    };
    rollout::follow(&mut client, &applied, &wait, global).await
}

fn overview(revisions: &[Revision]) -> String {
    let row = |(index, one): (usize, &Revision)| {
        let marks =
            [(index + 1 == revisions.len(), "current"), (one.good, "good"), (one.failed, "failed")];
        let marks: Vec<_> = marks.iter().filter(|(is, _)| *is).map(|(_, mark)| *mark).collect();
        let keys = one.changes.iter().filter(|_| index > 0).map(|change| change.key.as_str());
        [
            one.revision.to_string(),
            to_the_second(&one.written_at),
            one.restores.map_or(one.cause.clone(), |to| format!("rolled back to {to}")),
            marks.join(", "),
            printable(&some_of(keys.collect(), "keys")),
        ]
    };
    let header = ["REVISION", "WRITTEN", "CAUSE", "STATE", "CHANGED"];
    table(header, revisions.iter().enumerate().map(row))
}
