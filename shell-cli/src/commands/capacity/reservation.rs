//! `berth reserve` and `berth reservation`: hold room now, and use it or give it back later.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use berth_api::list::ListQuery;
use berth_api::reservations::{NewReservation, Reservation, ReservationRenewal, ReservedPlace};
use berth_core::model::{ByteCount, MilliCpu, Name, NodeName, WHOLE_GPU};
use berth_file::units::{format_duration, parse_duration};

use crate::describe::phrases::some_of;
use crate::failure::Failure;
use crate::global::{GivenName, Global, short_name};
use crate::output::{self, numbers, table};
use crate::wait::{WaitFlags, rollout};
use crate::workload_file::WorkloadReader;

/// Hold room and names for the workloads of a file, without starting them
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth reserve job.toml --ttl 5m\n  \
    berth reserve job.toml --name tonight --node n2 --node n3")]
pub(crate) struct ReserveArgs {
    /// A workload file, or - for standard input
    file: PathBuf,
    #[command(flatten)]
    reader: WorkloadReader,
    /// How long to hold it, from 1s to 7d [default: 2m]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    ttl: Option<Duration>,
    /// The reservation's name [default: that of the file's first workload]
    #[arg(long)]
    name: Option<Name>,
    /// Hold room only on this node. May be repeated
    #[arg(long = "node", value_name = "NODE")]
    nodes: Vec<NodeName>,
}

/// List, renew, promote or cancel what `berth reserve` holds
#[derive(clap::Subcommand)]
#[command(after_help = "Examples:\n  berth reservation renew job --ttl 10m\n  \
    berth reservation promote job")]
pub(crate) enum Command {
    /// List the reservations, or those of --namespace
    #[command(after_help = "Example:\n  berth reservation list -n shop")]
    List {
        /// Only those with a workload that passes these tests, such as team=ml,!spare
        #[arg(short, long, value_name = "TESTS")]
        label: Option<String>,
    },
    /// Show one, with its places
    #[command(after_help = "Example:\n  berth reservation show job")]
    Show(ReservationChoice),
    /// Start its TTL again
    #[command(after_help = "Example:\n  berth reservation renew job --ttl 10m")]
    Renew {
        #[command(flatten)]
        which: ReservationChoice,
        /// [default: the TTL that it had]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        ttl: Option<Duration>,
    },
    /// Start its workloads in the places that it holds, and wait until they run
    #[command(after_help = "Example:\n  berth reservation promote job")]
    Promote {
        #[command(flatten)]
        which: ReservationChoice,
        #[command(flatten)]
        wait: WaitFlags,
    },
    /// Give back all that it holds
    #[command(after_help = "Example:\n  berth reservation cancel job")]
    Cancel(ReservationChoice),
}

#[derive(clap::Args)]
pub(crate) struct ReservationChoice {
    /// NAME or NAMESPACE/NAME. An id does for a name
    name: GivenName,
}

pub(crate) async fn reserve(args: ReserveArgs, global: &Global) -> Result<(), Failure> {
    let loaded = args.reader.read(&[args.file], global)?.complete()?;
    let mut client = global.client()?;
    let file = loaded.build().await?.send_ahead(&mut client).await?;
    let (name, ttl) = (args.name.or(Some(file.first)), args.ttl.map(format_duration));
    let new = NewReservation { file: file.document, name, ttl, nodes: args.nodes };
    let held = client.reserve(&new).await?;
    global.show(&held, details)?;
    if !global.json {
        let name = short_name(&held.namespace, &held.name);
        output::note(format_args!("`berth reservation promote {name}` starts it."));
    }
    Ok(())
}

pub(crate) async fn run(command: Command, global: &Global) -> Result<(), Failure> {
    let mut client = global.client()?;
    match command {
        Command::List { label } => {
            let query =
                ListQuery { namespace: global.namespace.clone(), label, ..Default::default() };
            let list = client.reservations(&query).await?;
            let none = "No reservations. `berth reserve FILE` makes one.";
            global.show_or(&list, |list| overview(&list.items), none)
        }
        Command::Show(which) => {
            global.show(&client.reservation(&global.resolve(which.name)?).await?, details)
        }
        Command::Renew { which, ttl } => {
            let renewal = ReservationRenewal { ttl: ttl.map(format_duration) };
            let held = client.renew(&global.resolve(which.name)?, &renewal).await?;
            global.show(&held, headline)
        }
        Command::Promote { which, wait } => {
            let applied = client.promote(&global.resolve(which.name)?).await?;
            rollout::follow(&mut client, &applied, &wait, global).await
        }
        Command::Cancel(which) => {
            let answer = client.cancel(&global.resolve(which.name)?).await?;
            let result = if answer.was_held { "cancelled" } else { "no such reservation is held" };
            global.show(&answer, |it| format!("{}: {result}", short_name(&it.namespace, &it.name)))
        }
    }
}

fn details(held: &Reservation) -> String {
    let row = |place: &ReservedPlace| {
        let gpus = f64::from(place.gpu_thousandths) / f64::from(WHOLE_GPU);
        let unless_zero =
            |amount: u64, text: String| if amount == 0 { String::new() } else { text };
        [
            place.workload.clone(),
            place.seat.slot.to_string(),
            place.seat.node.clone(),
            MilliCpu(place.cpu_millis).to_string(),
            ByteCount(place.memory_bytes).to_string(),
            unless_zero(place.disk_bytes, ByteCount(place.disk_bytes).to_string()),
            unless_zero(place.gpu_thousandths.into(), gpus.to_string()),
            numbers(&place.seat.gpus),
        ]
    };
    let header = ["WORKLOAD", "SLOT", "NODE", "CPU", "MEMORY", "DISK", "GPUS", "DEVICES"];
    format!("{}\n{}", headline(held), table(header, held.places.iter().map(row)))
}

fn headline(held: &Reservation) -> String {
    let name = short_name(&held.namespace, &held.name);
    format!("{name} (id {}): held for {}, until {}", held.id, countdown(held), held.expires_at)
}

fn overview(reservations: &[Reservation]) -> String {
    let row = |held: &Reservation| {
        let nodes: BTreeSet<_> = held.places.iter().map(|place| place.seat.node.as_str()).collect();
        [
            short_name(&held.namespace, &held.name),
            held.id.to_string(),
            countdown(held),
            held.places.len().to_string(),
            some_of(nodes, "nodes"),
            some_of(held.workloads.iter().map(String::as_str).collect(), "workloads"),
        ]
    };
    let header = ["RESERVATION", "ID", "EXPIRES IN", "PLACES", "NODES", "WORKLOADS"];
    table(header, reservations.iter().map(row))
}

fn countdown(held: &Reservation) -> String {
    format_duration(Duration::from_secs(held.expires_in_millis.div_ceil(1000)))
}
