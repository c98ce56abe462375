//! A workload that writes down when it is alive, and the judge of what it wrote. Neither asks the
//! cluster anything.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::sandbox::Sandbox;
use crate::waiting::{wait_for, wait_until};

const SLOW_BEAT: Duration = Duration::from_millis(40);

pub struct Witness {
    name: String,
    program: PathBuf,
    file: PathBuf,
    /// The program's further arguments.
    pace: Vec<String>,
}

/// What must never be seen of a fenced instance, with the earlier run first.
#[derive(Clone, Debug)]
pub enum Breach {
    TwoCopies([Run; 2]),
    /// The later run's epoch is lower, or is that of the earlier run on another node.
    EpochDidNotGrow([Run; 2]),
}

/// One copy of the workload, from the first timestamp to the last of any of its processes.
#[derive(Clone, Debug)]
pub struct Run {
    pub node: String,
    pub epoch: u64,
    pub first: Duration,
    pub last: Duration,
    has_grandchild: bool,
}

/// The clock of the timestamps.
pub fn uptime() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap()
}

/// Without PID namespaces a node is weakly fenced and nothing fails over by itself, so a test of
/// that says so at once.
#[track_caller]
pub fn require_namespaces() {
    let works = |user: &[&str]| {
        let rest = ["--pid", "--fork", "--mount-proc", "true"];
        let output = Command::new("unshare").args(user).args(rest).output();
        // With no `unshare` to ask, the test finds out for itself.
        output.map_or(true, |output| output.status.success())
    };
    assert!(
        works(&[]) || works(&["--user", "--map-root-user"]),
        "this test needs PID namespaces: run it as root, or allow unprivileged user namespaces"
    );
}

impl Witness {
    pub fn new(sandbox: &Sandbox, name: &str) -> Self {
        let file = sandbox.path(&format!("{name}.witness"));
        fs::write(&file, "").unwrap();
        Self { name: name.to_owned(), program: sandbox.helper("witness"), file, pace: Vec::new() }
    }

    /// For a long test: each copy lives for this long, and writes its timestamps less often.
    pub fn lasting(sandbox: &Sandbox, name: &str, life: Duration) -> Self {
        let beat = SLOW_BEAT.as_millis();
        let pace = [beat, life.as_millis() / beat].map(|number| number.to_string()).into();
        Self { pace, ..Self::new(sandbox, name) }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its table in a workload file, with these further lines.
    pub fn toml(&self, more: &str) -> String {
        format!("[workload.{}]\ncommand = {:?}\n{more}\n", self.name, self.command())
    }

    pub fn command(&self) -> Vec<String> {
        let paths = [&self.program, &self.file].map(|path| path.display().to_string());
        [&paths[..], &self.pace].concat()
    }

    /// The items of a container's `mounts`. The program and its libraries are the machine's.
    pub fn mounts(&self) -> String {
        let paths = [&self.program, &self.file, Path::new("/lib"), Path::new("/lib64")];
        let paths = paths.into_iter().filter(|path| path.exists());
        Vec::from_iter(paths.map(|path| format!("{{ host = {path:?}, path = {path:?} }}")))
            .join(", ")
    }

    /// In the order in which they began.
    pub fn runs(&self) -> Vec<Run> {
        let read = || fs::read_to_string(&self.file).unwrap();
        wait_for("whole timestamps", read, |text| parse(text))
    }

    /// Waits until a run that began after `time` is under way, grandchild and all.
    #[track_caller]
    pub fn run_after(&self, time: Duration) -> Run {
        let begun = |run: &&Run| run.first > time && run.has_grandchild;
        wait_for("a new run", || self.runs(), |runs| runs.iter().find(begun).cloned())
    }

    #[track_caller]
    pub fn first_run(&self) -> Run {
        self.run_after(Duration::ZERO)
    }

    /// Waits until some copy has been alive this long from now.
    #[track_caller]
    pub fn watch_for(&self, span: Duration) {
        let end = uptime() + span;
        wait_until("timestamps", || self.runs(), |runs| runs.iter().any(|run| run.last > end));
    }

    /// Two copies that were alive at once.
    pub fn overlap(&self) -> Option<[Run; 2]> {
        overlap(&self.runs())
    }

    /// In what has been written so far.
    pub fn breach(&self) -> Option<Breach> {
        breach(&self.runs())
    }

    /// It watches a little longer first: a survivor shows only by its next timestamp.
    #[track_caller]
    pub fn assert_never_two_copies(&self) {
        self.watch_for(Duration::from_millis(500));
        let breach = self.breach();
        assert!(breach.is_none(), "{breach:#?}, among {:#?}", self.runs());
    }
}

/// `None` if a timestamp was being written.
fn parse(text: &str) -> Option<Vec<Run>> {
    let mut runs = BTreeMap::new();
    for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
        let fields: Vec<_> = line.split(' ').collect();
        let [began, node, epoch, who, first, last, again] = fields[..] else {
            panic!("garbled: {line:?}")
        };
        (last == again).then_some(())?;
        let [began, first, last] =
            [began, first, last].map(|time| Duration::from_nanos(time.parse().unwrap()));
        let (node, epoch) = (node.to_owned(), epoch.parse().unwrap());
        let run =
            runs.entry(began).or_insert(Run { node, epoch, first, last, has_grandchild: false });
        run.last = run.last.max(last);
        run.has_grandchild |= who == "grandchild";
    }
    Some(runs.into_values().collect())
}

fn overlap(runs: &[Run]) -> Option<[Run; 2]> {
    runs.array_windows().find(|[earlier, later]| later.first <= earlier.last).cloned()
}

fn breach(runs: &[Run]) -> Option<Breach> {
    // A restart in place keeps its epoch.
    let is_in_order = |[earlier, later]: &[Run; 2]| {
        later.epoch > earlier.epoch || (later.epoch, &later.node) == (earlier.epoch, &earlier.node)
    };
    let disorder = || runs.array_windows().find(|pair| !is_in_order(pair)).cloned();
    overlap(runs).map(Breach::TwoCopies).or_else(|| disorder().map(Breach::EpochDidNotGrow))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: &str = "10 n1 5 main 10 20 20\n10 n1 5 grandchild 11 30 30\n";

    fn after_the_first(line: &str) -> Option<Breach> {
        breach(&parse(&format!("{FIRST}{line}\n")).unwrap())
    }

    #[test]
    fn a_failover_and_a_restart_in_place_are_no_breach() {
        assert!(after_the_first("31 n2 6 main 31 40 40").is_none());
        assert!(after_the_first("31 n1 5 main 31 40 40").is_none());
    }

    #[test]
    fn a_grandchild_that_outlives_the_next_start_is_a_second_copy() {
        assert!(matches!(after_the_first("25 n2 6 main 25 40 40"), Some(Breach::TwoCopies(_))));
    }

    #[test]
    fn an_epoch_that_falls_or_is_used_on_two_nodes_is_a_breach() {
        for line in ["31 n1 4 main 31 40 40", "31 n2 5 main 31 40 40"] {
            assert!(matches!(after_the_first(line), Some(Breach::EpochDidNotGrow(_))), "{line}");
        }
    }

    #[test]
    fn a_timestamp_that_is_half_written_is_not_believed() {
        assert!(parse("10 n1 5 main 10 29 19\n").is_none());
    }
}
