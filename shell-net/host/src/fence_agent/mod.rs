//! Turns a machine off with a fence agent. By their convention an agent reads `key=value` lines on
//! standard input, exits with 0 when an action has worked, and answers `status` with 2 if the machine
//! is off. Only that answer counts.

mod metadata;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use berth_core::model::NodeName;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::os::process::has_program;
use crate::setting;
use metadata::Metadata;

const OFF: i32 = 2;
/// This much of the end of each output stream is kept, which is room for an agent's metadata.
const KEPT_BYTES: usize = 256 << 10;
/// The time for an agent to describe itself and to check its options.
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);
/// After the agent exits, its output has this long to end. A process that it left behind could keep
/// the pipes open for ever.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(200);

/// A running fence agent. Dropping this before the agent has ended kills it, with all that it
/// started.
struct FenceAgentProcess(Child);

/// Turns the node off, and succeeds only if the agent then confirms that it is off.
pub async fn power_off(
    node: &NodeName,
    command: &[String],
    options: &BTreeMap<String, String>,
    limit: Duration,
) -> anyhow::Result<()> {
    let begun = Instant::now();
    let Invocation { command, input, .. } =
        Invocation::new(node, command, options, begun, limit).await?;
    ask(command, &input, "off", 0, begun, limit).await?;
    let status = ask(command, &input, "status", OFF, begun, limit).await;
    status.map(drop).context("it is not confirmed to be off")
}

/// Finds, without touching the machine, why a standard agent could never turn it off and confirm
/// that. Any other program is not run, since nothing says that it knows a harmless action.
pub async fn check(
    node: &NodeName,
    command: &[String],
    options: &BTreeMap<String, String>,
) -> anyhow::Result<()> {
    let begun = Instant::now();
    if let Some(program) = command.first().filter(|program| program.starts_with("fence_")) {
        ensure!(has_program(|name| name == program), setting::no_such_program(program, None));
    }
    let invocation = Invocation::new(node, command, options, begun, CHECK_TIMEOUT).await?;
    let Invocation { command, input, metadata: Some(metadata) } = invocation else { return Ok(()) };
    for needed in ["off", "status"] {
        ensure!(metadata.has_action(needed), "it has no action `{needed}`");
    }
    options.keys().try_for_each(|key| metadata.check_option(key))?;
    if metadata.has_action("validate-all") {
        ask(command, &input, "validate-all", 0, begun, CHECK_TIMEOUT).await?;
    }
    Ok(())
}

struct Invocation<'a> {
    command: &'a [String],
    /// The lines before the action's.
    input: String,
    metadata: Option<Metadata>,
}

impl<'a> Invocation<'a> {
    /// A standard agent that has arguments reads no input, and reboots the machine. So its arguments
    /// become input too.
    async fn new(
        node: &NodeName,
        command: &'a [String],
        options: &BTreeMap<String, String>,
        begun: Instant,
        limit: Duration,
    ) -> anyhow::Result<Self> {
        let Some(at) = command.iter().position(|word| is_standard(word)) else {
            return Ok(Self { command, input: input(node, options)?, metadata: None });
        };
        let (command, arguments) = command.split_at(at + 1);
        let described = ask(command, "", "metadata", 0, begun, limit).await?;
        let metadata = Metadata::read(&described).context("its metadata cannot be read")?;
        let mut all = metadata.options_for(arguments)?;
        all.extend(options.clone());
        Ok(Self { command, input: input(node, &all)?, metadata: Some(metadata) })
    }
}

/// Whether the word names an agent that the system's packages have installed. A program of the
/// operator's own could take any action that it does not know for `off`.
fn is_standard(word: &str) -> bool {
    let path = Path::new("/usr/sbin").join(word);
    ["/usr/sbin/fence_", "/sbin/fence_"].iter().any(|it| path.to_string_lossy().starts_with(it))
        && path.is_file()
}

/// Runs the agent for one action, and returns its output. An agent takes the last value of a
/// repeated key, so `action` comes last.
async fn ask(
    command: &[String],
    options: &str,
    action: &str,
    expected: i32,
    begun: Instant,
    limit: Duration,
) -> anyhow::Result<String> {
    let (program, arguments) = command.split_first().context("the fence agent has no program")?;
    let input = format!("{options}action={action}\n");
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(setting::inherited_environment()).process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut agent = FenceAgentProcess(command.spawn().map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => setting::no_such_program(program, None),
        _ => anyhow!("cannot run {program}: {error}"),
    })?);
    let mut said = [Vec::new(), Vec::new()];
    let failure =
        match agent.converse(&input, limit.saturating_sub(begun.elapsed()), &mut said).await {
            Some(Ok(status)) if status.code() == Some(expected) => {
                return Ok(String::from_utf8_lossy(&said[1]).into_owned());
            }
            Some(Ok(status)) => match status.code() {
                Some(code) => format!("exited with code {code}"),
                None => format!("was killed by {status}"),
            },
            Some(Err(error)) => format!("was lost: {error}"),
            None => format!("timed out after {limit:?}"),
        };
    match said.iter().find_map(|bytes| last_line(bytes)) {
        Some(line) => bail!("{program} {failure}: {line}"),
        None => bail!("{program} {failure}"),
    }
}

/// Writes the options as the agent's input. No error quotes a value, which may be a password.
fn input(node: &NodeName, options: &BTreeMap<String, String>) -> anyhow::Result<String> {
    let mut lines = format!("nodename={node}\n");
    for (key, value) in options {
        let plain = key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        ensure!(plain && !key.is_empty(), "{key:?} cannot be the name of a fence agent's option");
        ensure!(
            !value.contains(char::is_control),
            "the fence agent's option `{key}` has a newline or another control character"
        );
        lines += &format!("{key}={value}\n");
    }
    Ok(lines)
}

impl FenceAgentProcess {
    /// Gives the agent its input and waits for its exit, or returns `None` if its time runs out.
    /// `said` gets the ends of its standard error and output.
    async fn converse(
        &mut self,
        input: &str,
        limit: Duration,
        said: &mut [Vec<u8>; 2],
    ) -> Option<io::Result<ExitStatus>> {
        let Child { stdin, stdout, stderr, .. } = &mut self.0;
        let (mut stdin, stdout, stderr) = (stdin.take()?, stdout.take()?, stderr.take()?);
        let [errors, output] = said;
        // An agent that reads nothing is judged by its exit all the same.
        let tell = async move { stdin.write_all(input.as_bytes()).await.ok() };
        let talk = async { tokio::join!(tell, keep_end(stderr, errors), keep_end(stdout, output)) };
        let (mut talk, mut end) = (Box::pin(talk), Box::pin(timeout(limit, self.0.wait())));
        tokio::select! {
            _ = &mut talk => end.await.ok(),
            end = &mut end => {
                let status = end.ok()?;
                timeout(DRAIN_TIMEOUT, talk).await.ok();
                Some(status)
            }
        }
    }
}

impl Drop for FenceAgentProcess {
    fn drop(&mut self) {
        // A child has an id only until it is reaped, so this process group is still the agent's.
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id as i32)) {
            kill_process_group(group, Signal::KILL).ok();
        }
    }
}

async fn keep_end(mut stream: impl AsyncRead + Unpin, kept: &mut Vec<u8>) {
    let mut buffer = [0; 4096];
    while let Ok(count @ 1..) = stream.read(&mut buffer).await {
        kept.extend_from_slice(&buffer[..count]);
        kept.drain(..kept.len().saturating_sub(KEPT_BYTES));
    }
}

fn last_line(bytes: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(bytes);
    // A standard agent follows each complaint with the same words.
    let is_routine =
        |line: &str| ["for usage", "validate-all failed"].iter().any(|it| line.ends_with(it));
    let says_more = |line: &&str| !line.is_empty() && !is_routine(line);
    let line = text.lines().map(str::trim).rfind(says_more)?;
    Some(line.replace(char::is_control, " "))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(60);

    /// The agent is a shell script, in which `$0` is this file.
    async fn run(
        script: &str,
        file: &Path,
        options: &[(&str, &str)],
        limit: Duration,
    ) -> Result<(), String> {
        let command = ["sh", "-c", script, file.to_str().unwrap()].map(String::from);
        let options = options.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        let result = power_off(&"n2".parse().unwrap(), &command, &options, limit).await;
        result.map_err(|error| format!("{error:#}"))
    }

    #[tokio::test]
    async fn an_agent_is_given_its_options_and_told_last_to_turn_the_node_off_and_to_confirm_that()
    {
        let dir = tempfile::tempdir().unwrap();
        let (file, options) = (dir.path().join("asked"), [("action", "on"), ("plug", "a=b $c")]);
        assert_eq!(
            run("tee -a $0 | grep -q status && exit 2; exit 0", &file, &options, PATIENCE).await,
            Ok(())
        );
        let asked = fs::read_to_string(file).unwrap();
        let options = "nodename=n2\naction=on\nplug=a=b $c\n";
        assert_eq!(asked, format!("{options}action=off\n{options}action=status\n"));
    }

    #[tokio::test]
    async fn an_operators_own_agent_is_not_run_when_it_is_set() {
        let dir = tempfile::tempdir().unwrap();
        let (agent, ran) = (dir.path().join("fence_pdu"), dir.path().join("ran"));
        fs::write(&agent, format!("touch {}", ran.display())).unwrap();
        let command = ["sh".to_owned(), agent.display().to_string()];
        check(&"n2".parse().unwrap(), &command, &BTreeMap::new()).await.unwrap();
        assert!(!ran.exists());
    }

    #[tokio::test]
    async fn an_agent_that_finds_the_node_on_after_turning_it_off_has_failed() {
        let error = run("echo Status: ON", Path::new("sh"), &[], PATIENCE).await.unwrap_err();
        assert_eq!(error, "it is not confirmed to be off: sh exited with code 0: Status: ON");
    }

    #[tokio::test]
    async fn an_option_that_would_make_another_line_runs_nothing_and_is_not_quoted() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("asked");
        for option in [("password", "hush\nplug=2"), ("password", "hush\r"), ("a\nplug", "hush")] {
            let error = run("cat > $0", &file, &[option], PATIENCE).await.unwrap_err();
            assert!(error.contains("option") && !error.contains("hush"), "{error}");
        }
        assert!(!file.exists());
    }

    #[tokio::test]
    async fn a_failure_has_its_code_and_last_words_however_much_came_before() {
        let script = "seq 100000; seq 100000 >&2; printf 'no such plug\\n\\n' >&2; exit 1";
        let error = run(script, Path::new("sh"), &[], PATIENCE).await.unwrap_err();
        assert_eq!(error, "sh exited with code 1: no such plug");
    }

    #[tokio::test]
    async fn an_agent_that_hangs_is_killed_with_its_children() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("child");
        let script = "sleep 300 & echo $! > $0; wait";
        let error = run(script, &file, &[], Duration::from_secs(3)).await.unwrap_err();
        assert_eq!(error, "sh timed out after 3s");
        let child = format!("/proc/{}/cwd", fs::read_to_string(file).unwrap().trim());
        let ended = async {
            while Path::new(&child).exists() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(PATIENCE, ended).await.expect("its child runs on");
    }
}
