//! Berth beside Nomad and etcd: one method for all, in one run, on one machine. It fails if Berth
//! misses a goal. Everything runs in namespaces of its own, where loopback is the only network.

mod berth;
mod churn;
mod figure;
mod fleet;
mod http;
mod machine;
mod measures;
mod nomad;
mod orchestrator;
mod site;
mod waiting;
mod writes;

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use berth_tests::{output_of, record_figure};
use clap::{Parser, ValueEnum};

use berth::Berth;
use figure::Figure;
use nomad::Nomad;
use orchestrator::Orchestrator;

const BERTH: berth_tests::Berth = berth_tests::Berth(env!("CARGO_BIN_EXE_berth-under-test"));

#[derive(Parser)]
struct Args {
    /// If none is named: those up to `idle`, which have a peer
    measures: Vec<Measure>,
    #[arg(long, value_name = "BINARY")]
    nomad: Option<PathBuf>,
    #[arg(long, value_name = "BINARY")]
    etcd: Option<PathBuf>,
    /// Start the instances of `fleet` in waves, as release 0.1.0 needs
    #[arg(long)]
    waves: bool,
    /// `cargo test --all-targets` runs this too, without the flag.
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, ValueEnum)]
enum Measure {
    Latency,
    Burst,
    Placements,
    Writes,
    Worker,
    Leader,
    Cold,
    Idle,
    LivePlacements,
    Fleet,
    Churn,
    Recording,
}

fn main() -> ExitCode {
    let args = Args::parse();
    if !args.bench {
        return ExitCode::SUCCESS;
    }
    isolate();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    if runtime.block_on(run(args)) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Returns as the first process of a PID namespace, so that nothing outlives it.
fn isolate() {
    if std::process::id() != 1 {
        assert!(rustix::process::geteuid().is_root(), "it needs root, to make namespaces");
        let mut again = Command::new("unshare");
        again.args(["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]);
        panic!("{}", again.args(std::env::args_os()).exec());
    }
    let links = output_of(Command::new("ip").args(["-oneline", "link", "show", "up"]));
    assert!(links.is_empty(), "this is not a new network namespace: {links}");
    output_of(Command::new("ip").args(["link", "set", "lo", "up"]));
    let mut files = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    files.current = files.maximum;
    rustix::process::setrlimit(rustix::process::Resource::Nofile, files).unwrap();
}

async fn run(Args { mut measures, nomad, etcd, waves, .. }: Args) -> bool {
    if measures.is_empty() {
        measures.extend(Measure::value_variants().iter().filter(|&&it| it <= Measure::Idle));
    }
    let berth = &*BERTH.binary();
    for binary in [berth].into_iter().chain(nomad.as_deref()).chain(etcd.as_deref()) {
        let version = output_of(Command::new(binary).arg("--version").env_clear());
        println!("{}", version.lines().next().unwrap_or_default());
    }
    println!("{:<46} {:>13} {:>13} {:>9} {:>6}", "", "Berth", "peer", "ratio", "goal");
    let mut met = true;
    for measure in measures {
        let (own, peer) = match (measure, &nomad, &etcd) {
            (Measure::Fleet, ..) => {
                met &= fleet::run(berth, waves).await;
                continue;
            }
            (Measure::Churn, ..) => {
                met &= churn::run(berth).await;
                continue;
            }
            (Measure::Recording, ..) => {
                met &= writes::cost_of_recording(berth).await;
                continue;
            }
            (Measure::Writes, _, None) => (vec![writes::of_berth(berth).await], Vec::new()),
            (Measure::Writes, _, Some(etcd)) => {
                (vec![writes::of_berth(berth).await], vec![writes::of_etcd(etcd).await])
            }
            (_, None, _) => (take::<Berth>(measure, berth).await, Vec::new()),
            (_, Some(nomad), _) => {
                (take::<Berth>(measure, berth).await, take::<Nomad>(measure, nomad).await)
            }
        };
        for (row, figure) in own.iter().enumerate() {
            record_figure(figure.what, figure.unit, figure.value);
            met &= figure.report(peer.get(row));
        }
    }
    met
}

async fn take<O: Orchestrator>(measure: Measure, binary: &Path) -> Vec<Figure> {
    match measure {
        Measure::Latency => vec![measures::latency::<O>(binary).await],
        Measure::Burst => vec![measures::burst::<O>(binary).await],
        Measure::Placements => measures::placements::<O>(binary, true).await,
        Measure::LivePlacements => measures::placements::<O>(binary, !O::HAS_LIVE_STAND_INS).await,
        Measure::Worker => vec![measures::worker_killed::<O>(binary).await],
        Measure::Leader => vec![measures::leader_killed::<O>(binary).await],
        Measure::Cold => vec![measures::cold_start::<O>(binary).await],
        Measure::Idle => measures::footprint::<O>(binary).await,
        Measure::Writes | Measure::Fleet | Measure::Churn | Measure::Recording => {
            unreachable!("Nomad has no part")
        }
    }
}
