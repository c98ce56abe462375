//! A workload that writes down when it is alive, and the judge of what it wrote. Neither asks the
//! cluster anything.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use crate::{Sandbox, wait_for, wait_until};

pub struct Witness {
    name: String,
    program: PathBuf,
    file: PathBuf,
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
        Self { name: name.to_owned(), program: sandbox.helper("witness"), file }
    }

    /// Its table in a workload file, with these further lines.
    pub fn toml(&self, more: &str) -> String {
        format!(
            "[workload.{}]\ncommand = [{:?}, {:?}]\n{more}\n",
            self.name, self.program, self.file
        )
    }

    /// What a container must mount, besides the machine's libraries.
    pub fn paths(&self) -> [&Path; 2] {
        [&self.program, &self.file]
    }

    /// In the order in which they began.
    pub fn runs(&self) -> Vec<Run> {
        let mut runs = BTreeMap::new();
        let text = fs::read_to_string(&self.file).unwrap();
        for line in text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')) {
            let fields: Vec<_> = line.split(' ').collect();
            let [began, node, epoch, who, time] = fields[..] else { panic!("garbled: {line:?}") };
            let time = Duration::from_nanos(time.parse().unwrap());
            let run = runs.entry(began.parse::<u64>().unwrap()).or_insert_with(|| Run {
                node: node.to_owned(),
                epoch: epoch.parse().unwrap(),
                first: time,
                last: time,
                has_grandchild: false,
            });
            run.last = run.last.max(time);
            run.has_grandchild |= who == "grandchild";
        }
        runs.into_values().collect()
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
        let mut runs = self.runs();
        runs.sort_by_key(|run| run.first);
        runs.array_windows().find(|[earlier, later]| later.first <= earlier.last).cloned()
    }

    /// It watches a little longer first: a survivor shows only by its next timestamp.
    #[track_caller]
    pub fn assert_never_two_copies(&self) {
        self.watch_for(Duration::from_millis(500));
        assert!(self.overlap().is_none(), "two copies ran at once: {:#?}", self.runs());
        assert!(self.runs().is_sorted_by_key(|run| run.epoch), "{:#?}", self.runs());
    }
}
