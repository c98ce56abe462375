//! `berth backfill`: take over running services without restarting them.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use berth_api::backfill::{Backfill, BackfillRecord, BackfillSummary, Installation, Step};
use berth_api::client::Client;
use berth_base::identity::RootKey;
use berth_file::units::parse_duration;

use crate::failure::Failure;
use crate::global::{GivenName, Global, short_name};
use crate::output::{self, printable};
use crate::wait::{WaitFlags, WaitState};

const EXAMPLES: &str = "Example:\n  berth apply services.toml --unclaimed\n  \
    berth backfill publish --home-region east --root-key root.key\n  \
    berth backfill collect first --root-key root.key\n  \
    berth backfill adopt first --root-key root.key";

/// Take over services that already run, without restarting them
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Sign the roster: the members, their regions and the version floor
    #[command(after_help = EXAMPLES)]
    Publish {
        /// The region of every node that has no `region` label
        #[arg(long, value_name = "REGION")]
        home_region: String,
        #[command(flatten)]
        signer: Signer,
    },
    /// Open a plan: freeze the unclaimed records, and have every node look for them
    #[command(after_help = EXAMPLES)]
    Collect(PlanChoice),
    /// Give each record to the node where it was found, and wait until all are taken over
    #[command(after_help = EXAMPLES)]
    Adopt {
        #[command(flatten)]
        census: CensusFlags,
        #[command(flatten)]
        wait: WaitFlags,
    },
    /// Close a plan whose records were found nowhere
    #[command(after_help = "Example:\n  berth backfill done first --root-key root.key")]
    Done(CensusFlags),
    /// End a plan and lift its freeze. What has been taken over stays so
    #[command(after_help = "Example:\n  berth backfill abort first --root-key root.key")]
    Abort(PlanChoice),
    /// Show the roster and the latest plan
    #[command(after_help = "Example:\n  berth backfill status --json")]
    Status {
        /// Fail unless this is the latest plan
        id: Option<String>,
    },
    /// Hand an adopted workload back, still running. It becomes an unclaimed record
    #[command(after_help = "Example:\n  berth backfill release db")]
    Release {
        /// NAME or NAMESPACE/NAME
        name: GivenName,
    },
}

#[derive(clap::Args)]
struct Signer {
    /// The root.key that --init wrote. It is not sent anywhere
    #[arg(long, value_name = "FILE", env = "BERTH_ROOT_KEY")]
    root_key: PathBuf,
    /// Show what would come of it, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
struct PlanChoice {
    /// The plan's id: 1 to 64 of a-z, 0-9, `.`, `_` and `-`
    id: String,
    #[command(flatten)]
    signer: Signer,
}

#[derive(clap::Args)]
struct CensusFlags {
    #[command(flatten)]
    target: PlanChoice,
    /// How long to wait for the nodes' reports
    #[arg(long, value_name = "DURATION", value_parser = parse_duration, default_value = "10s")]
    report_wait: Duration,
}

pub(crate) async fn run(Args { command }: Args, global: &Global) -> Result<(), Failure> {
    let client = &mut global.client()?;
    let backfill = match command {
        Command::Publish { home_region, signer } => {
            return global.show(&signer.take(client, Step::Publish { home_region }).await?, roster);
        }
        Command::Collect(PlanChoice { id, signer }) => {
            signer.take(client, Step::Collect { id }).await?
        }
        Command::Abort(PlanChoice { id, signer }) => {
            signer.take(client, Step::Abort { id }).await?
        }
        Command::Done(census) => census.take(client, |id| Step::Done { id }).await?,
        Command::Adopt { census, wait } => {
            match census.take(client, |id| Step::Adopt { id }).await? {
                begun if wait.detach || census.target.signer.dry_run => begun,
                _ => {
                    let fetch = async |seen: Option<(&str, Duration)>| client.backfill(seen).await;
                    wait.until_answer(fetch, |it| progress(it, &census.target.id)).await?
                }
            }
        }
        Command::Status { id } => {
            let backfill = client.backfill(None).await?.value;
            if let Some(id) =
                id.filter(|id| backfill.summary.as_ref().is_none_or(|it| it.id != *id))
            {
                return Err(Failure::failed(
                    "plan_not_found",
                    format!("the latest plan is not {id}"),
                ));
            }
            backfill
        }
        Command::Release { name } => {
            return global.show(&client.release(&global.resolve(name)?).await?, |it| {
                format!(
                    "{}: released. It is an unclaimed record, and Berth leaves it running",
                    short_name(&it.namespace, &it.name)
                )
            });
        }
    };
    backfill.summary.iter().flat_map(|it| &it.warnings).for_each(|warning| output::warn(warning));
    global.show(&backfill, |it| match &it.summary {
        Some(summary) => describe(summary),
        None => format!(
            "{}\nThere is no plan, and {} unclaimed record(s).",
            roster(it),
            it.unclaimed.len()
        ),
    })
}

impl Signer {
    async fn take(&self, client: &mut Client, step: Step) -> Result<Backfill, Failure> {
        let key =
            RootKey::load(&self.root_key).map_err(|error| Failure::usage(format!("{error:#}")))?;
        let after = client.backfill_step(&step, &key, self.dry_run).await?;
        if self.dry_run {
            output::note("This is a dry run: nothing was changed.");
        }
        Ok(after)
    }
}

impl CensusFlags {
    /// Takes the step once every node has reported, or has had its time.
    async fn take(
        &self,
        client: &mut Client,
        step: fn(String) -> Step,
    ) -> Result<Backfill, Failure> {
        let (PlanChoice { id, signer }, began) = (&self.target, Instant::now());
        let waits = |it: &BackfillSummary| {
            it.id == *id && it.phase == "collecting" && !it.unreported.is_empty()
        };
        let mut now = client.backfill(None).await?;
        while let Some(left) = self.report_wait.checked_sub(began.elapsed())
            && now.value.summary.as_ref().is_some_and(waits)
        {
            now = client.backfill(Some((&now.tag, left))).await?;
        }
        signer.take(client, step(id.clone())).await
    }
}

fn progress(backfill: &Backfill, id: &str) -> Result<WaitState, Failure> {
    match backfill.summary.as_ref().filter(|it| it.id == id) {
        Some(it) if it.phase == "done" => Ok(WaitState::Done),
        Some(it) if it.phase == "adopting" => {
            Ok(WaitState::Waiting(format!("waiting for {} to take over", it.awaited.join(", "))))
        }
        _ => {
            Err(Failure::failed("superseded", format!("the plan {id} was aborted")).after_commit())
        }
    }
}

fn roster(backfill: &Backfill) -> String {
    let Some(roster) = &backfill.roster else { return "No roster is published.".to_owned() };
    let nodes = roster.nodes.iter().map(|(name, region)| [name.clone(), printable(region)]);
    format!(
        "The roster has revision {}, and the home region {}.\n{}",
        roster.revision,
        printable(&roster.home_region),
        output::table(["NODE", "REGION"], nodes)
    )
}

fn describe(summary: &BackfillSummary) -> String {
    let place = |Installation { node, region, pid, container }: &Installation| {
        let what = pid
            .map(|pid| format!(", pid {pid}"))
            .or(container.as_ref().map(|id| format!(", container {id:.12}")));
        printable(&format!("{node} in {region}{}", what.unwrap_or_default()))
    };
    let row = |it: &BackfillRecord| {
        [
            short_name(&it.namespace, &it.name),
            it.revision.to_string(),
            it.acquisition.map(|index| index.to_string()).unwrap_or_default(),
            it.state.clone(),
            Vec::from_iter(it.installations.iter().map(place)).join("; "),
        ]
    };
    let mut parts = vec![format!(
        "The plan {} is {}, on roster revision {}.",
        summary.id, summary.phase, summary.roster_revision
    )];
    parts.push(output::table(
        ["RECORD", "REVISION", "ACQUISITION", "STATE", "WHERE"],
        summary.records.iter().map(row),
    ));
    parts.push(output::table(
        ["NODE", "REPORT"],
        summary.report_hashes.iter().map(|(node, hash)| [node.clone(), hash.clone()]),
    ));
    let lists = [
        ("Unowned", &summary.unowned),
        ("Unreported", &summary.unreported),
        ("Awaited", &summary.awaited),
    ];
    parts.extend(
        lists
            .iter()
            .filter(|(_, names)| !names.is_empty())
            .map(|(title, names)| format!("{title}: {}", names.join(", "))),
    );
    parts.retain(|part| !part.trim().is_empty());
    parts.join("\n\n")
}
