//! Everything that a change must pass, in parts that can be run alone.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::thread;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::workspace::{Run, Workspace, announce, spell};
use crate::{deny, lab, layers, upgrade};

const SOAK: &str = "soak::real_faults";
const SHELL_SCRIPTS: [&str; 4] =
    [".ci/run", "docs/examples/postgres/pg.sh", "tests/shop/images.sh", "tests/shop/app/shop.sh"];
const EXAMPLES: &str = "docs/examples";
const DASHBOARD_ASSETS: &str = "shell-cli/src/ui/assets";
/// Most tests of real processes only wait, so more can run at once than there are cores.
const TEST_THREADS: &str = "4";

#[derive(clap::Args)]
pub struct Args {
    /// The parts to run [default: all]
    parts: Vec<Part>,
    /// Leave this part out
    #[arg(long, value_name = "PART")]
    skip: Vec<Part>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// rustfmt, the layers and Clippy, which need only the toolchain
    Rust,
    /// cargo-deny, ShellCheck, Biome and tsc
    Tools,
    /// Every test, the soak, the upgrade and a sweep of seeds. It needs root and Docker
    Tests,
}

/// A command that runs beside the others, and whose output is shown when it has ended.
struct Background {
    child: Child,
    line: String,
    log: PathBuf,
    may_be_killed: bool,
}

pub fn run(workspace: &Workspace, Args { parts, skip }: &Args) -> Result<()> {
    let is_chosen =
        |part: &&Part| (parts.is_empty() || parts.contains(part)) && !skip.contains(part);
    Part::value_variants().iter().filter(is_chosen).try_for_each(|part| match part {
        Part::Rust => rust(workspace),
        Part::Tools => tools(workspace),
        Part::Tests => tests(workspace),
    })
}

fn rust(workspace: &Workspace) -> Result<()> {
    workspace.cargo("fmt --all --check").run()?;
    layers::run(workspace)?;
    workspace.cargo("clippy --locked --workspace --all-targets --all-features -- -D warnings").run()
}

fn tools(workspace: &Workspace) -> Result<()> {
    deny::run(workspace)?;
    workspace.command("shellcheck").args(SHELL_SCRIPTS).args(lab::SCRIPTS).run()?;
    let python = |program| workspace.with_tools(&["python"], workspace.command(program));
    python("ruff")?.args(["check", "--no-cache", EXAMPLES]).run()?;
    python("mypy")?.args(["--strict", "--cache-dir", "/dev/null", EXAMPLES]).run()?;
    let web = |program| {
        let mut command = workspace.with_tools(&["web"], workspace.command(program))?;
        command.current_dir(workspace.root.join(DASHBOARD_ASSETS));
        // The launcher of conda-forge's Biome finds the program through this variable.
        command.env("CONDA_PREFIX", workspace.tools("web"));
        anyhow::Ok(command)
    };
    web("biome")?.args(["ci", "--error-on-warnings"]).run()?;
    web("tsc")?.run()
}

fn tests(workspace: &Workspace) -> Result<()> {
    let test = |words: &str| {
        let cargo = workspace.cargo(&format!("test --locked --workspace {words}"));
        let mut cargo = workspace.with_tools(&["python", "grpc"], cargo)?;
        cargo.env("RUST_TEST_THREADS", TEST_THREADS);
        anyhow::Ok(cargo)
    };
    test("--no-run")?.run()?;
    // The lab's image mostly waits for its packages.
    let (_, released) = together(
        || lab::image(workspace),
        || upgrade::released_binary(workspace, &upgrade::Args::default()),
    )?;

    // The sweep has what the tests leave of the cores. They have built the simulator, and a release
    // build would cost more than it saves.
    let mut sweep = workspace.command("nice");
    sweep.args(["-n", "19"]).arg(workspace.target_directory.join("debug/berth-sim"));
    sweep.args(["sweep", "--seeds", "0..2000", "--require-marks"]);
    let mut sweep = Background::start(workspace, "sweep", sweep)?;
    sweep.may_be_killed = true;
    // The soak takes two minutes however fast the machine is, so it does not wait for a turn. It is
    // never killed, which would leave its namespaces and mounts.
    let soak = test(&format!("--test cluster -- --ignored {SOAK}"))?;
    let soak = Background::start(workspace, "soak", soak)?;

    // An emulated guest has one core, and these tests leave about as much.
    together(|| lab::test(workspace, &released, lab::SHORT, false), || test("")?.run())?;
    let mut privileged = test(&format!("-- --ignored --skip {SOAK} --skip {}", lab::FILTER))?;
    privileged.env(upgrade::RELEASED, &released).run()?;
    let (soaked, swept) = (soak.finish(), sweep.finish());
    soaked.and(swept)
}

/// Returns once both have ended.
fn together<A: Send, B>(
    first: impl FnOnce() -> Result<A> + Send,
    second: impl FnOnce() -> Result<B>,
) -> Result<(A, B)> {
    thread::scope(|scope| {
        let (first, second) = (scope.spawn(first), second());
        Ok((first.join().expect("it does not panic")?, second?))
    })
}

impl Background {
    fn start(workspace: &Workspace, name: &str, mut command: Command) -> Result<Self> {
        let (line, log) = (spell(&command), workspace.target_directory.join(format!("{name}.log")));
        let file = File::create(&log).with_context(|| format!("cannot make {}", log.display()))?;
        let child = command.stdout(file.try_clone()?).stderr(file).spawn();
        let child = child.with_context(|| format!("cannot run `{line}`"))?;
        Ok(Self { child, line, log, may_be_killed: false })
    }

    fn finish(mut self) -> Result<()> {
        announce(&format!("waiting for {}", self.line));
        let status = self.child.wait()?;
        print!("{}", String::from_utf8_lossy(&fs::read(&self.log)?));
        ensure!(status.success(), "`{}` failed with {status}", self.line);
        Ok(())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        if self.may_be_killed {
            self.child.kill().ok();
        }
        self.child.wait().ok();
    }
}
