//! Runs each benchmark on this tree's binary and on the last release's, in turns, so that a machine
//! whose speed drifts treats both alike. Today's harness drives both.

mod comparison;

use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::Deserialize;

use crate::released::Released;
use crate::workspace::{Programs, Run, Workspace, announce, spell};
use comparison::{Comparison, Figure, Side};

const PROGRAMS: [&str; 2] = ["berth", "berth-sim"];
const HARNESSES: [&str; 4] = ["peers", "failover", "monitor", "proxy"];

#[derive(clap::Args)]
pub struct Args {
    /// The benchmarks to run [default: those up to scale]
    benchmarks: Vec<Benchmark>,
    /// Fewer rounds and smaller clusters: about 10 minutes in all, in place of an hour
    #[arg(long)]
    quick: bool,
    /// How often each binary runs each benchmark [default: 1 to 8, the more the noisier it is]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    passes: Option<u32>,
    /// Cargo's profile, for both trees
    #[arg(long, default_value = "release")]
    profile: String,
    #[command(flatten)]
    released: Released,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, ValueEnum)]
enum Benchmark {
    Latency,
    Burst,
    Placements,
    Writes,
    Worker,
    Leader,
    Cold,
    Idle,
    Failover,
    Monitor,
    Proxy,
    Scale,
    LivePlacements,
    Fleet,
    Churn,
}

pub fn run(workspace: &Workspace, args: &Args) -> Result<()> {
    let mut chosen = args.benchmarks.clone();
    if chosen.is_empty() {
        chosen.extend(Benchmark::value_variants().iter().filter(|&&it| it <= Benchmark::Scale));
    }
    ensure!(
        !chosen.contains(&Benchmark::Proxy) || ["wrk", "nginx"].into_iter().all(is_installed),
        "the proxy's benchmark needs wrk and nginx: install them, or name the other benchmarks"
    );
    let profile = format!("--profile={}", args.profile);
    let mut build = workspace.cargo(&format!("build --locked --workspace {profile}"));
    build.args(PROGRAMS.iter().flat_map(|name| ["--bin", name]));
    let today = build.args(HARNESSES.iter().flat_map(|name| ["--bench", name])).build()?;
    let released = args.released.programs(workspace, &PROGRAMS, &[&profile])?;

    let (mut comparison, mut broken) = (Comparison::default(), Vec::new());
    for benchmark in chosen {
        for side in turns(args.passes.unwrap_or(benchmark.passes())) {
            let programs = if side == Side::Today { &today } else { &released };
            announce(&format!("{} of {}", benchmark.name(), programs.get("berth")?.display()));
            match benchmark.measure(workspace, &today, (side, programs), args.quick) {
                Ok(figures) => comparison.add(side, figures),
                // The other benchmarks are still worth their table.
                Err(error) => broken.push(format!("{side:?}: {error:#}")),
            }
        }
    }
    println!("\n{comparison}");
    ensure!(broken.is_empty(), "some runs failed:\n{}", broken.join("\n"));
    comparison.judge()
}

/// The release goes first in every other pass, so that neither side always follows the other.
fn turns(passes: u32) -> impl Iterator<Item = Side> {
    let two_passes = [Side::Released, Side::Today, Side::Today, Side::Released];
    two_passes.into_iter().cycle().take(2 * passes as usize)
}

fn is_installed(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|directory| directory.join(program).is_file())
}

impl Benchmark {
    fn name(self) -> String {
        self.to_possible_value().expect("none is hidden").get_name().to_owned()
    }

    /// What mostly waits for a timer comes out the same each time, and what needs the CPU does not.
    fn passes(self) -> u32 {
        match self {
            Self::Worker | Self::Failover | Self::Monitor | Self::Fleet | Self::Churn => 1,
            Self::Latency | Self::Idle | Self::Cold | Self::Proxy => 2,
            Self::Placements | Self::LivePlacements => 2,
            Self::Burst | Self::Leader | Self::Scale => 5,
            Self::Writes => 8,
        }
    }

    fn measure(
        self,
        workspace: &Workspace,
        harnesses: &Programs,
        (side, programs): (Side, &Programs),
        quick: bool,
    ) -> Result<Vec<Figure>> {
        let (harness, measure) = match self {
            Self::Scale => return scale(workspace, programs.get("berth-sim")?, quick),
            Self::Failover | Self::Monitor | Self::Proxy => (self.name(), None),
            _ => ("peers".to_owned(), Some(self.name())),
        };
        let file = tempfile::NamedTempFile::new()?;
        let mut command = workspace.command(harnesses.get(&harness)?);
        command.arg("--bench").args(measure).env("BERTH_FIGURES", file.path());
        command.args((self == Self::Fleet && side == Side::Released).then_some("--waves"));
        command.env("BERTH_BINARY", programs.get("berth")?);
        command.envs(quick.then_some(("BERTH_QUICK", "1")));
        // A harness exits with 1 if it misses a goal of its own, which is not what is asked here.
        let status = command.status()?;
        ensure!(matches!(status.code(), Some(0 | 1)), "`{}` ended with {status}", spell(&command));
        let lines = fs::read_to_string(&file)?;
        ensure!(!lines.is_empty(), "`{}` gave no figure", spell(&command));
        lines.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
    }
}

fn scale(workspace: &Workspace, simulator: &Path, quick: bool) -> Result<Vec<Figure>> {
    #[derive(Deserialize)]
    struct Scaling {
        cpu_micros_per_instance: f64,
        bytes_per_instance: f64,
    }
    let size = quick.then_some(["--nodes=1000", "--instances=100000"]).into_iter().flatten();
    let printed = workspace.command(simulator).args(["scale", "--json"]).args(size).read()?;
    let Scaling { cpu_micros_per_instance: cpu, bytes_per_instance: memory } =
        serde_json::from_str(&printed).context("cannot read what `scale` printed")?;
    println!("{cpu:.1} µs and {memory} bytes for each instance");
    let figure =
        |what: &str, unit: &str, value| Figure { what: what.into(), unit: unit.into(), value };
    Ok(vec![
        figure("Scale: CPU time for each instance", "µs", cpu),
        figure("Scale: memory for each instance", "B", memory),
    ])
}
