//! The `berth-sim` command. It exits 1 when a rule is broken, and 2 on bad usage or a bad file.

use std::fmt::Display;
use std::io::Write;
use std::num::{NonZeroU32, NonZeroUsize};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, bail, ensure};
use berth_sim::{Fleet, Lists, Run, Sabotage, Scenario, Violation, generate};
use clap::{Args, Parser, Subcommand, ValueEnum};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use serde_json::json;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const LISTED_FAILURES: usize = 20;

/// Runs Berth's core under simulated faults
#[derive(Parser)]
#[command(bin_name = "cargo sim")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print one JSON object
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Run a scenario file
    Run {
        file: PathBuf,
        /// In place of the file's own
        #[arg(long)]
        seed: Option<u64>,
        #[command(flatten)]
        show: Show,
    },
    /// Run the scenario that a seed generates
    Replay {
        seed: u64,
        #[command(flatten)]
        generator: Generator,
        #[command(flatten)]
        show: Show,
    },
    /// Print the scenario that a seed generates, as a file that `run` takes
    Print {
        seed: u64,
        #[command(flatten)]
        generator: Generator,
    },
    /// Run the core over what `berth node run --record` wrote, and check that it does the same
    Playback {
        file: PathBuf,
        #[command(flatten)]
        show: Show,
    },
    /// Run many seeds, on every core
    Sweep {
        #[arg(long, value_name = "FROM..TO", default_value = "0..2000", value_parser = range)]
        seeds: Range<u64>,
        #[arg(long)]
        threads: Option<NonZeroUsize>,
        /// Also fail if a coverage mark is never reached
        #[arg(long)]
        require_marks: bool,
        #[command(flatten)]
        generator: Generator,
    },
    /// Look for failures for a time, most of all near the runs that reach rare marks
    Hunt(HuntArgs),
    /// Cut a failing seed or scenario file down to a short file that still fails
    Shrink {
        #[arg(value_name = "SEED|FILE")]
        failure: String,
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        #[command(flatten)]
        generator: Generator,
    },
    /// Measure how much of a cluster's GPU the `pack` policy allocates
    Pack {
        /// With the columns cpu_milli, memory_mib, gpu and model
        #[arg(long, value_name = "NODES.csv")]
        nodes: PathBuf,
        /// With the columns cpu_milli, memory_mib, num_gpu, gpu_milli and, if need be, gpu_spec
        #[arg(long, value_name = "TASKS.csv")]
        tasks: PathBuf,
        #[arg(long, value_name = "FROM..TO", default_value = "42..52", value_parser = range)]
        seeds: Range<u64>,
    },
    /// Measure the time and memory that it takes to place a large cluster's instances
    Scale {
        #[arg(long, default_value = "10000")]
        nodes: NonZeroU32,
        #[arg(long, default_value = "1000000")]
        instances: NonZeroU32,
        #[arg(long, default_value_t = 0)]
        seed: u64,
        /// Run a tenth of the size first, and compare the cost of an instance
        #[arg(long)]
        with_tenth: bool,
    },
    /// Check that many workers keep their leases through a snapshot and a leader kill
    Fleet(Fleet),
}

#[derive(Args, Clone, Copy)]
struct Generator {
    /// Break one of Berth's assumptions, to watch the checkers at work
    #[arg(long = "break", value_name = "ASSUMPTION")]
    sabotage: Option<Sabotage>,
}

#[derive(Args)]
struct HuntArgs {
    #[arg(long = "for", value_name = "DURATION", default_value = "10m", value_parser = humantime::parse_duration)]
    time: Duration,
    /// The first seed [default: the time, so that each hunt is another]
    #[arg(long, value_name = "SEED")]
    from: Option<u64>,
    /// Where each failing scenario is written
    #[arg(long, value_name = "DIRECTORY", default_value = ".")]
    out: PathBuf,
    #[arg(long)]
    threads: Option<NonZeroUsize>,
    #[command(flatten)]
    generator: Generator,
}

#[derive(Args, Default)]
struct Show {
    /// Print every event
    #[arg(long, conflicts_with = "json")]
    trace: bool,
    /// Write the run as one HTML page, with a lane per node
    #[arg(long, value_name = "OUT.html")]
    timeline: Option<PathBuf>,
}

/// What a command has to say, both as text and as JSON.
struct Output {
    passed: bool,
    text: Vec<String>,
    json: serde_json::Value,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    match execute(cli.command) {
        Ok(output) => {
            let text = if cli.json { output.json.to_string() } else { output.text.join("\n") };
            // A reader that has gone, such as `head`, changes nothing about the exit code.
            let _ = writeln!(std::io::stdout(), "{text}");
            ExitCode::from(u8::from(!output.passed))
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}

fn execute(command: Command) -> Result<Output> {
    match command {
        Command::Run { file, seed, show } => {
            let mut scenario = load(&file)?;
            scenario.seed = seed.unwrap_or(scenario.seed);
            let again = format!("cargo sim run {} --seed {}", file.display(), scenario.seed);
            let run = berth_sim::run(scenario);
            let mut output = show.run(&run, &again)?;
            if !show.trace {
                output.text.insert(0, run.story() + "\n");
            }
            Ok(output)
        }
        Command::Replay { seed, generator, show } => {
            let run = berth_sim::run(generate(seed, generator.sabotage));
            show.run(&run, &generator.command("replay", seed))
        }
        Command::Print { seed, generator } => {
            let file = generate(seed, generator.sabotage).to_string();
            Ok(Output { passed: true, json: json!({ "scenario": file }), text: vec![file] })
        }
        Command::Playback { file, show } => show.playback(&file),
        Command::Sweep { seeds, threads, require_marks, generator } => {
            let threads = threads.map_or_else(std::thread::available_parallelism, Ok)?;
            sweep(seeds, threads, require_marks, generator)
        }
        Command::Hunt(args) => hunt(args),
        Command::Shrink { failure, out, generator } => match failure.parse() {
            Ok(seed) => shrink(generate(seed, generator.sabotage), &out),
            Err(_) => shrink(load(failure.as_ref())?, &out),
        },
        Command::Pack { nodes, tasks, seeds } => {
            let result = berth_sim::pack(&Lists::read(&nodes, &tasks)?, seeds)?;
            Ok(Output::of(&result, result.passed()))
        }
        Command::Fleet(fleet) => {
            let result = fleet.run()?;
            Ok(Output::of(&result, result.passed()))
        }
        Command::Scale { nodes, instances, seed, with_tenth } => {
            let scale = if with_tenth { berth_sim::scale_with_tenth } else { berth_sim::scale };
            let result = scale(nodes, instances, seed)?;
            Ok(Output::of(&result, result.passed()))
        }
    }
}

impl Output {
    fn of(result: &(impl Display + Serialize), passed: bool) -> Self {
        Self { passed, text: vec![result.to_string()], json: json!(result) }
    }
}

impl Show {
    fn draw(&self, page: impl FnOnce() -> String) -> Result<()> {
        let Some(out) = &self.timeline else { return Ok(()) };
        std::fs::write(out, page()).with_context(|| format!("cannot write {}", out.display()))
    }

    fn playback(&self, file: &Path) -> Result<Output> {
        let play = || anyhow::Ok(berth_sim::playback(std::fs::File::open(file)?)?);
        let playback = play().with_context(|| format!("cannot play {}", file.display()))?;
        ensure!(playback.played.runs > 0, "{} ends before its first run has begun", file.display());
        let page = self.timeline.as_ref().and_then(|page| page.canonicalize().ok());
        ensure!(page != Some(file.canonicalize()?), "the timeline would overwrite the recording");
        self.draw(|| playback.timeline(&format!("cargo sim playback {}", file.display())))?;
        let text = playback.lines().filter(|_| self.trace).chain([playback.to_string()]).collect();
        Ok(Output { passed: playback.played.fault.is_none(), text, json: playback.json() })
    }

    fn run(&self, run: &Run, again: &str) -> Result<Output> {
        self.draw(|| run.timeline(again))?;
        let (seed, hash) = (run.scenario.seed, format!("{:016x}", run.trace.hash));
        let records = run.trace.records.iter().filter(|_| self.trace);
        let mut text: Vec<_> = records.map(|record| run.trace.line(record)).collect();
        text.extend(run.failure_report().map(|report| format!("{report}\n\nReplay: {again}")));
        text.push(format!(
            "Seed {seed} {}: {} nodes, {} steps, {:.1} simulated seconds, trace hash {hash}",
            if run.violation.is_some() { "failed" } else { "passed" },
            run.scenario.node_count(),
            run.scenario.steps.len(),
            run.simulated.as_secs_f64()
        ));
        let json = json!({
            "seed": seed,
            "trace_hash": hash,
            "violation": run.violation,
            "steps": run.scenario.steps.len(),
            "partitions": run.partitions,
            "simulated_seconds": run.simulated.as_secs_f64(),
            "marks": run.trace.marks,
        });
        Ok(Output { passed: run.violation.is_none(), text, json })
    }
}

impl Generator {
    fn command(self, verb: &str, seed: u64) -> String {
        let value = self.sabotage.and_then(|sabotage| sabotage.to_possible_value());
        let flag = value.map(|value| format!(" --break {}", value.get_name()));
        format!("cargo sim {verb} {seed}{}", flag.unwrap_or_default())
    }
}

fn sweep(
    seeds: Range<u64>,
    threads: NonZeroUsize,
    require_marks: bool,
    generator: Generator,
) -> Result<Output> {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} seeds, {msg}, {eta} left")?;
    let (bar, began) =
        (ProgressBar::new(seeds.end - seeds.start).with_style(style), Instant::now());
    let sweep = berth_sim::sweep(seeds, generator.sabotage, threads, |so_far| {
        bar.set_message(format!("{} failed", so_far.failed.len()));
        bar.set_position(so_far.seeds);
    });
    bar.finish_and_clear();
    let (wall, simulated) = (began.elapsed().as_secs_f64(), sweep.simulated.as_secs_f64());

    let mut text = vec!["Coverage marks:".to_owned()];
    text.extend(sweep.marks.iter().map(|(mark, count)| format!("{count:10}  {mark}")));
    text.push("Runs that needed each excuse:".to_owned());
    text.extend(sweep.excuses.iter().map(|(excuse, runs)| format!("{runs:10}  {excuse}")));
    let unreached = sweep.unreached();
    if !unreached.is_empty() {
        text.push(format!("Never reached: {}", unreached.join(", ")));
    }
    let failures = sweep.failed.iter().take(LISTED_FAILURES);
    text.extend(failures.map(|(seed, violation)| format!("Seed {seed} broke {violation}")));
    if let Some(&seed) = sweep.failed.keys().next() {
        let report = berth_sim::run(generate(seed, generator.sabotage)).failure_report();
        text.extend(report.map(|report| format!("\nSeed {seed}. {report}\n")));
        text.push(format!("Replay: {}", generator.command("replay", seed)));
        text.push(format!("Shrink: {} --out FILE", generator.command("shrink", seed)));
    }
    text.push(format!(
        "{} seeds, {} failed, {} partitions; {simulated:.0} simulated seconds in {wall:.1} s on \
         {threads} threads, {:.0} times real time per thread",
        sweep.seeds,
        sweep.failed.len(),
        sweep.partitions,
        simulated / wall / threads.get() as f64
    ));
    let json = json!({
        "seeds": sweep.seeds,
        "failed": sweep.failed.keys().collect::<Vec<_>>(),
        "violations": sweep.failed,
        "partitions": sweep.partitions,
        "simulated_seconds": simulated,
        "wall_seconds": wall,
        "threads": threads,
        "marks": sweep.marks,
        "excuses": sweep.excuses,
    });
    let passed = sweep.failed.is_empty() && (unreached.is_empty() || !require_marks);
    Ok(Output { passed, text, json })
}

fn hunt(HuntArgs { time, from, out, threads, generator }: HuntArgs) -> Result<Output> {
    let threads = threads.map_or_else(std::thread::available_parallelism, Ok)?;
    let from = from.unwrap_or(UNIX_EPOCH.elapsed()?.as_millis() as u64);
    std::fs::create_dir_all(&out).with_context(|| format!("cannot make {}", out.display()))?;
    let (spinner, began) = (ProgressBar::new_spinner(), Instant::now());
    let hunt = berth_sim::hunt(from, generator.sabotage, threads, |so_far| {
        spinner.set_message(format!("{} runs, {} failed", so_far.runs, so_far.failed.len()));
        began.elapsed() < time
    });
    spinner.finish_and_clear();
    let (marks, mut files) = (hunt.marks(), Vec::new());
    let mut text = vec!["Runs that reached each mark:".to_owned()];
    text.extend(marks.iter().map(|(mark, runs)| format!("{runs:10}  {mark}")));
    for (scenario, violation) in &hunt.failed {
        let file = out.join(format!("hunt-{}.toml", scenario.seed));
        save(scenario, violation, &file)?;
        text.push(format!("{} broke {violation}", file.display()));
        files.push(file);
    }
    text.extend(
        files.first().map(|file| format!("Shrink: cargo sim shrink {} --out FILE", file.display())),
    );
    let (runs, varied) = (hunt.runs, hunt.varied);
    text.push(format!(
        "{runs} runs from seed {from}, {varied} of them near earlier ones; {} failed",
        files.len()
    ));
    let json =
        json!({ "from": from, "runs": runs, "varied": varied, "failed": files, "marks": marks });
    Ok(Output { passed: files.is_empty(), text, json })
}

fn load(file: &Path) -> Result<Scenario> {
    let text =
        std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
    text.parse().map_err(|error| anyhow!("{}:{error}", file.display()))
}

fn save(scenario: &Scenario, violation: &Violation, file: &Path) -> Result<()> {
    let text = format!("# It breaks this rule: {}\n\n{scenario}", violation.rule.promise());
    std::fs::write(file, text).with_context(|| format!("cannot write {}", file.display()))
}

fn shrink(scenario: Scenario, out: &Path) -> Result<Output> {
    let failure = berth_sim::run(scenario);
    let Some(violation) = failure.violation.clone() else {
        bail!("it breaks no rule, so there is nothing to shrink");
    };
    // A panic is reported as a violation, and each candidate would print it again.
    std::panic::set_hook(Box::new(|_| {}));
    let spinner = ProgressBar::new_spinner();
    let shrunk = berth_sim::shrink(failure, &|scenario| {
        spinner.set_message(format!("{} steps", scenario.steps.len()));
    });
    spinner.finish_and_clear();
    save(&shrunk.scenario, &violation, out)?;
    let mut output = Show::default().run(&shrunk, &format!("cargo sim run {}", out.display()))?;
    output.json["out"] = out.display().to_string().into();
    Ok(output)
}

fn range(text: &str) -> Result<Range<u64>> {
    let (from, to) = text.split_once("..").context("write it as 0..2000")?;
    let range = from.parse()?..to.parse()?;
    if range.is_empty() {
        bail!("it holds no seed: the end is left out");
    }
    Ok(range)
}
