//! `berth exec` and `berth run`: a command inside an instance, joined to this one's streams and exit code.

use std::io::{self, IsTerminal, Read, Write};

use berth_api::client::{Client, Exec, ExecInput, ExecOutput};
use berth_api::exec::{CHUNK_BYTES, ExecExit, ExecQuery, Tty};
use berth_api::reach::RunQuery;
use berth_core::model::FullName;
use rustix::process::Signal;
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::signal::unix::{SignalKind, signal};

use crate::describe::phrases;
use crate::failure::Failure;
use crate::global::{GivenName, Global};
use crate::output;

/// With `--json`, at most this much of each stream is kept.
const MAX_COLLECTED_BYTES: usize = 16 << 20;
const DEFAULT_SIZE: (u16, u16) = (24, 80);

/// Run a command inside a running instance, and exit with its code
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  berth exec db -- sh\n  \
    berth exec shop/web --slot 2 -- tar c data > data.tar")]
pub(crate) struct Args {
    /// NAME or NAMESPACE/NAME
    name: GivenName,
    /// The instance's slot [default: the lowest that runs]
    #[arg(long, value_name = "N")]
    slot: Option<u32>,
    /// The resource to run beside [default: the instance's first process that runs]
    #[arg(long, value_name = "ID")]
    resource: Option<String>,
    #[command(flatten)]
    joined: Joined,
}

/// Run a command once in a new instance, with a workload's image, variables and secrets
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  berth run web -- ./manage.py migrate\n  berth run shop/web -- sh"
)]
pub(crate) struct RunArgs {
    /// NAME or NAMESPACE/NAME
    name: GivenName,
    /// The process or container to be like [default: the first]
    #[arg(long, value_name = "ID")]
    resource: Option<String>,
    #[command(flatten)]
    joined: Joined,
}

#[derive(clap::Args)]
struct Joined {
    /// Pass on standard input [default: only when it is a terminal, and the command gets one]
    #[arg(short = 'i', long)]
    stdin: bool,
    /// Give the command a terminal [default: when standard input and output are one]
    #[arg(short, long, overrides_with = "no_tty")]
    tty: bool,
    /// Give it none
    #[arg(short = 'T', long)]
    no_tty: bool,
    /// The program and its arguments. They pass through no shell
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<String>,
}

/// A terminal in raw mode. Dropping this restores the modes that it had before.
struct RawMode(Termios);

pub(crate) async fn run(args: Args, global: &Global) -> Result<(), Failure> {
    let (workload, mut client) = (global.resolve(args.name)?, global.client()?);
    let query = ExecQuery { slot: args.slot, resource: args.resource };
    end_with(&join(&mut client, &workload, &query, args.joined, global).await?)
}

/// If this process is killed, the instance soon expires by itself.
pub(crate) async fn run_once(args: RunArgs, global: &Global) -> Result<(), Failure> {
    let (like, mut client) = (global.resolve(args.name)?, global.client()?);
    let made = client.prepare_run(&like, &RunQuery { resource: args.resource, wait: None }).await?;
    let own = like.sibling(&made.workload.name.parse().map_err(anyhow::Error::from)?);
    let volumes = client.workload(&like, false).await.map(|it| it.volumes).unwrap_or_default();
    for volume in volumes.iter().filter(|it| !made.workload.volumes.contains(it)) {
        output::warn(&format!(
            "this runs without the volume {volume}, so what it writes there is lost: `berth exec` has it"
        ));
    }
    let exit = match made.workload.failure.as_ref().map(phrases::blame) {
        _ if made.ready => {
            join(&mut client, &own, &ExecQuery::default(), args.joined, global).await
        }
        cause => {
            let cause = cause.unwrap_or_else(|| phrases::summary(&made.workload));
            Err(Failure::failed("not_started", format!("its instance did not start: {cause}")))
        }
    };
    client.delete(&own).await.ok();
    end_with(&exit?)
}

/// The process exits here, because no `Failure` carries the command's exit code, and a thread may still
/// be reading standard input.
fn end_with(exit: &ExecExit) -> ! {
    exit.message.iter().for_each(|message| output::warn(message));
    std::process::exit(exit.code)
}

async fn join(
    client: &mut Client,
    workload: &FullName,
    query: &ExecQuery,
    args: Joined,
    global: &Global,
) -> Result<ExecExit, Failure> {
    let typed = io::stdin().is_terminal();
    let tty = args.tty || (typed && io::stdout().is_terminal() && !args.no_tty && !global.json);
    let mut resized = signal(SignalKind::window_change()).map_err(anyhow::Error::from)?;
    let terminal = tty.then(|| {
        let (rows, columns) = size();
        Tty { rows, columns, term: std::env::var("TERM").ok() }
    });
    let mut exec = client.exec(workload, query, args.command, terminal).await?;

    let interrupted = interruption().map_err(anyhow::Error::from)?;
    let raw = (tty && typed).then(RawMode::enter).transpose().map_err(anyhow::Error::from)?;
    let (input, pass_stdin) = (exec.input(), args.stdin || (tty && typed));
    if !pass_stdin && std::fs::metadata("/dev/stdin").is_ok_and(|it| it.is_file()) {
        output::warn("without -i, the command does not get the file on standard input");
    }
    std::thread::spawn(move || {
        if pass_stdin {
            copy_stdin(&input);
        }
        input.end()
    });
    let input = exec.input();
    tokio::spawn(async move {
        while tty && resized.recv().await.is_some() {
            let (rows, columns) = size();
            input.resize(rows, columns).await;
        }
    });
    let ended =
        async { if global.json { collect(&mut exec).await } else { show(&mut exec).await } };
    let exit = tokio::select! {
        exit = ended => exit?,
        signal = interrupted => killed_by(signal),
    };
    drop(raw);
    Ok(exit)
}

/// Passes standard input on. A read error ends the input, as it would for a command that read it
/// directly.
fn copy_stdin(input: &ExecInput) {
    let mut buffer = vec![0; CHUNK_BYTES];
    while let Ok(count @ 1..) = io::stdin().read(&mut buffer)
        && input.write(&buffer[..count])
    {}
}

async fn show(exec: &mut Exec) -> Result<ExecExit, Failure> {
    loop {
        let (mut stream, bytes): (Box<dyn Write + Send>, _) = match exec.next().await? {
            ExecOutput::Stdout(bytes) => (Box::new(io::stdout()), bytes),
            ExecOutput::Stderr(bytes) => (Box::new(io::stderr()), bytes),
            ExecOutput::Exit(exit) => return Ok(exit),
        };
        // Input must flow while a reader, such as a pager, takes its time.
        let write = move || stream.write_all(&bytes).and_then(|()| stream.flush());
        let written = tokio::task::spawn_blocking(write).await.map_err(anyhow::Error::from)?;
        if written.is_err() {
            return output::unless_closed(written).map(|()| killed_by(Signal::PIPE));
        }
    }
}

async fn collect(exec: &mut Exec) -> Result<ExecExit, Failure> {
    let (mut stdout, mut stderr, mut truncated) = (Vec::new(), Vec::new(), false);
    let exit = loop {
        let (kept, bytes) = match exec.next().await? {
            ExecOutput::Stdout(bytes) => (&mut stdout, bytes),
            ExecOutput::Stderr(bytes) => (&mut stderr, bytes),
            ExecOutput::Exit(exit) => break exit,
        };
        kept.extend_from_slice(&bytes);
        truncated |= kept.len() > MAX_COLLECTED_BYTES;
        kept.truncate(MAX_COLLECTED_BYTES);
    };
    let mut object = serde_json::json!(exit);
    object["stdout"] = String::from_utf8_lossy(&stdout).into();
    object["stderr"] = String::from_utf8_lossy(&stderr).into();
    object["truncated"] = truncated.into();
    output::json(&object).map(|()| exit)
}

/// Waits for SIGHUP, SIGINT or SIGTERM, which are caught so that the terminal is restored.
fn interruption() -> io::Result<impl Future<Output = Signal>> {
    let listen = |kind: Signal| signal(SignalKind::from_raw(kind.as_raw()));
    let (mut hup, mut int, mut term) =
        (listen(Signal::HUP)?, listen(Signal::INT)?, listen(Signal::TERM)?);
    Ok(async move {
        tokio::select! {
            _ = hup.recv() => Signal::HUP,
            _ = int.recv() => Signal::INT,
            _ = term.recv() => Signal::TERM,
        }
    })
}

fn killed_by(signal: Signal) -> ExecExit {
    ExecExit { code: 128 + signal.as_raw(), signal: Some(signal.as_raw()), message: None }
}

/// Returns the terminal's rows and columns.
fn size() -> (u16, u16) {
    let size = tcgetwinsize(io::stdout()).or_else(|_| tcgetwinsize(io::stdin()));
    size.map_or(DEFAULT_SIZE, |size| (size.ws_row, size.ws_col))
}

impl RawMode {
    fn enter() -> io::Result<Self> {
        let before = tcgetattr(io::stdin())?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        tcsetattr(io::stdin(), OptionalActions::Now, &self.0).ok();
    }
}
