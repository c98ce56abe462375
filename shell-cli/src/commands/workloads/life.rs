//! The commands that ask for an orchestration of one workload, and follow it.

use std::collections::BTreeSet;

use berth_api::client::Client;
use berth_api::list::ListQuery;
use berth_core::model::ByteCount;
use berth_core::model::FullName;
use berth_core::rules::orchestration::Intent;
use berth_file::units::parse_size;
use serde_json::json;

use crate::consent::{self, ConsentFlags};
use crate::describe::phrases::summary;
use crate::failure::Failure;
use crate::global::{GivenName, Global, short_name};
use crate::output;
use crate::wait::follow::follow;
use crate::wait::{WaitFlags, rollout};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Start a workload once its parents are up, or run a job again
    #[command(after_help = "Examples:\n  berth start shop/db\n  berth start web --recursive")]
    Start {
        #[command(flatten)]
        target: WorkloadChoice,
        /// Start its parents too, and theirs
        #[arg(long)]
        recursive: bool,
        /// Start an unclaimed record even though no census has shown that it runs nowhere
        #[arg(long, conflicts_with = "recursive")]
        force: bool,
    },
    /// Stop a workload once its children are down, and keep it for `berth start`
    #[command(after_help = "Examples:\n  berth stop shop/web\n  berth stop db --recursive")]
    Stop {
        #[command(flatten)]
        target: WorkloadChoice,
        /// Stop its children too, and theirs
        #[arg(long)]
        recursive: bool,
        /// Do not wait for its running syncs
        #[arg(long)]
        interrupt: bool,
    },
    /// Restart a workload's instances, each healthy before the next
    #[command(after_help = "Example:\n  berth restart web")]
    Restart {
        #[command(flatten)]
        target: WorkloadChoice,
        /// Restart its standby resources too
        #[arg(long)]
        force: bool,
    },
    /// Keep a workload from starting, stopping, restarting or moving by itself
    #[command(after_help = "Examples:\n  berth freeze db\n  berth freeze web --slot 2")]
    Freeze(ScopeFlags),
    /// Let a frozen workload look after itself again
    #[command(after_help = "Example:\n  berth unfreeze db")]
    Unfreeze(ScopeFlags),
    /// End a workload's orchestration. What it has done stays
    #[command(after_help = "Example:\n  berth abort web")]
    Abort {
        /// NAME or NAMESPACE/NAME
        name: GivenName,
    },
    /// Forget a workload's failures, and try again
    #[command(after_help = "Example:\n  berth clear db")]
    Clear(WorkloadChoice),
    /// Run the `provision` commands of a workload's resources
    #[command(after_help = "Example:\n  berth provision db")]
    Provision(WorkloadChoice),
    /// Stop a workload, and run the `unprovision` commands of its resources
    #[command(after_help = "Example:\n  berth unprovision db")]
    Unprovision(WorkloadChoice),
    /// Unprovision a workload, and delete it with the volumes that only it uses
    #[command(after_help = "Example:\n  berth purge db")]
    Purge {
        #[command(flatten)]
        target: WorkloadChoice,
        #[command(flatten)]
        consent: ConsentFlags,
    },
    /// Run the `resize` commands of a workload's resources
    #[command(after_help = "Example:\n  berth resize db 20GiB")]
    Resize {
        #[command(flatten)]
        target: WorkloadChoice,
        /// The commands get it in BERTH_SIZE, as bytes
        #[arg(value_parser = parse_size)]
        size: ByteCount,
    },
}

#[derive(clap::Args)]
pub(crate) struct WorkloadChoice {
    /// NAME or NAMESPACE/NAME
    name: GivenName,
    #[command(flatten)]
    wait: WaitFlags,
}

#[derive(clap::Args)]
pub(crate) struct ScopeFlags {
    #[command(flatten)]
    target: WorkloadChoice,
    /// Only this slot's instance
    #[arg(long, value_name = "N")]
    slot: Option<u32>,
}

pub(crate) async fn run(command: Command, global: &Global) -> Result<(), Failure> {
    let asks = matches!(&command, Command::Purge { consent, .. } if consent.is_needed());
    let (WorkloadChoice { name, wait }, intent) = command.into_intent();
    let (given, mut client) = (global.resolve(name)?, global.client()?);
    if asks {
        ask_to_purge(&mut client, &given).await?;
    }
    let mut begun = client.orchestrate(&given, intent).await?;
    // The name may have been given as an id.
    let name = begun.workload.as_ref().map_or(given.name.to_string(), |one| one.name.clone());
    let (namespace, ids) = (given.namespace.as_str(), begun.orchestration_ids.clone());
    if wait.detach {
        let verb = if intent == Intent::Abort { "was aborted" } else { "is under way" };
        let name = short_name(namespace, &name);
        return match global.json {
            true => output::json(&begun),
            false => output::print(format_args!("{name}: orchestration {} {verb}", ids[0])),
        };
    }
    let outcomes = follow(&mut client, &ids, &wait).await?;
    let names: BTreeSet<_> = outcomes.iter().map(|one| one.workload.as_str()).collect();
    let mut now = rollout::look(&mut client, namespace, &names).await?;
    if global.json {
        begun.workload = now.remove(&name);
        let mut answer = json!(begun);
        answer["outcomes"] = json!(outcomes);
        return output::json(&answer);
    }
    outcomes.iter().try_for_each(|one| {
        let name = short_name(namespace, &one.workload);
        output::print(match (intent, now.get(&one.workload)) {
            (
                Intent::Start { .. } | Intent::ForceStart | Intent::Restart { .. } | Intent::Clear,
                Some(workload),
            ) => summary(workload),
            (Intent::Freeze { slot: Some(slot) } | Intent::Unfreeze { slot: Some(slot) }, _) => {
                format!("{name}: slot {slot} is {}", one.goal)
            }
            (Intent::Purge, _) => {
                format!("{name}: {}. The data of its own volumes is being erased", one.goal)
            }
            _ => format!("{name}: {}", one.goal),
        })
    })
}

async fn ask_to_purge(client: &mut Client, given: &FullName) -> Result<(), Failure> {
    // The name may have been given as an id.
    let name = client.workload(given, false).await?.name;
    let query = ListQuery { namespace: Some(given.namespace.clone()), ..ListQuery::default() };
    let volumes = client.volumes(&query).await?.items;
    let own = volumes.iter().filter(|volume| volume.workloads == [name.as_str()]);
    consent::ask(&format!("Purge {}", short_name(given.namespace.as_str(), &name)), own)
}

impl Command {
    fn into_intent(self) -> (WorkloadChoice, Intent) {
        match self {
            Self::Start { target, force: true, .. } => (target, Intent::ForceStart),
            Self::Start { target, recursive, .. } => (target, Intent::Start { recursive }),
            Self::Stop { target, recursive, interrupt } => {
                (target, Intent::Stop { recursive, interrupt })
            }
            Self::Restart { target, force } => (target, Intent::Restart { force }),
            Self::Freeze(ScopeFlags { target, slot }) => (target, Intent::Freeze { slot }),
            Self::Unfreeze(ScopeFlags { target, slot }) => (target, Intent::Unfreeze { slot }),
            // An abort is over once it is committed, so there is nothing to wait for.
            Self::Abort { name } => (
                WorkloadChoice { name, wait: WaitFlags { detach: true, timeout: None } },
                Intent::Abort,
            ),
            Self::Clear(target) => (target, Intent::Clear),
            Self::Provision(target) => (target, Intent::Provision),
            Self::Unprovision(target) => (target, Intent::Unprovision),
            Self::Purge { target, .. } => (target, Intent::Purge),
            Self::Resize { target, size } => (target, Intent::Resize { size }),
        }
    }
}
