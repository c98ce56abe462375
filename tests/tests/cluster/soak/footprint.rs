//! The judge of leaks: what an empty cluster holds, before and after it has been used.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use berth_tests::{Cluster, Docker, Pid};

use super::NODES;
use crate::json;

/// A node's connections to its peers and clients come and go.
const SPARE_DESCRIPTORS: u64 = 4;
/// A server's log grows to 32 MiB before it is compacted, and its histories fill up.
const SPARE_NODE_KIB: u64 = 48 << 10;
const SPARE_KEEPER_KIB: u64 = 4 << 10;

/// By what is measured.
#[derive(Debug, Default)]
pub struct Footprint(BTreeMap<String, Amount>);

#[derive(Debug)]
struct Amount {
    now: u64,
    may_grow_by: u64,
}

impl Footprint {
    pub fn of(cluster: &mut Cluster, docker: &Docker) -> Self {
        let mut footprint = Self::default();
        footprint.add("processes", cluster.sandbox.processes().len() as u64, 0);
        footprint.add("containers", docker.containers().len() as u64, 0);
        let reservations = json(cluster, &["reservation", "list"])["items"].take();
        footprint.add("reservations", reservations.as_array().unwrap().len() as u64, 0);
        for node in json(cluster, &["status"])["nodes"].as_array().unwrap() {
            for (what, used) in node["used"].as_object().unwrap() {
                let name = node["name"].as_str().unwrap();
                footprint.add(&format!("{name}: promised {what}"), used.as_u64().unwrap(), 0);
            }
        }
        for node in NODES {
            for folder in ["instances", "held", "pools/local"] {
                let count = entries(cluster.sandbox.path(node).join(folder));
                footprint.add(&format!("{node}: {folder}/"), count, 0);
            }
            let pid = cluster.process(node).unwrap().pid();
            footprint.add_process(&format!("{node}: node"), pid, SPARE_NODE_KIB);
            if let Some(pid) = keeper_of(cluster, node) {
                footprint.add_process(&format!("{node}: keeper"), pid, SPARE_KEEPER_KIB);
            }
        }
        footprint
    }

    /// What it holds too much of, or can no longer be measured.
    pub fn leaks_since(&self, before: &Self) -> Vec<String> {
        let leak = |(what, was): (&String, &Amount)| match self.0.get(what) {
            Some(is) if is.now <= was.now + was.may_grow_by => None,
            is => Some(format!("{what}: {}, then {:?}", was.now, is.map(|is| is.now))),
        };
        before.0.iter().filter_map(leak).collect()
    }

    /// Each amount that has changed.
    pub fn changes_since(&self, before: &Self) -> Vec<String> {
        let change = |(what, is): (&String, &Amount)| {
            let was = before.0.get(what).filter(|was| was.now != is.now)?;
            Some(format!("{what}: {}, then {}", was.now, is.now))
        };
        self.0.iter().filter_map(change).collect()
    }

    fn add_process(&mut self, name: &str, pid: Pid, spare_kib: u64) {
        let descriptors = entries(format!("/proc/{pid}/fd"));
        self.add(&format!("{name}'s descriptors"), descriptors, SPARE_DESCRIPTORS);
        let memory = status_field(pid, "RssAnon").expect("it is alive").parse().unwrap();
        self.add(&format!("{name}'s KiB"), memory, spare_kib);
        // Zombies are among these, and not among the sandbox's processes.
        let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        let lists = threads.filter_map(|it| fs::read_to_string(it.path().join("children")).ok());
        let children = lists.map(|list| list.split_whitespace().count() as u64).sum();
        self.add(&format!("{name}'s children"), children, 0);
    }

    fn add(&mut self, what: &str, now: u64, may_grow_by: u64) {
        self.0.insert(what.to_owned(), Amount { now, may_grow_by });
    }
}

/// Not by its pid file, which a full disk may leave empty. Its children have its command line too.
pub fn keeper_of(cluster: &Cluster, node: &str) -> Option<Pid> {
    let is_keeper = |(pid, line): &(Pid, String)| {
        line.ends_with(&format!("/{node} "))
            && status_field(*pid, "Name").is_some_and(|name| name == "berth-keeper")
    };
    cluster.sandbox.processes().into_iter().find(is_keeper).map(|(pid, _)| pid)
}

/// Its first word.
pub fn status_field(pid: Pid, name: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))?;
    value.split_whitespace().next().map(str::to_owned)
}

/// A pool keeps its mark.
fn entries(folder: impl AsRef<Path>) -> u64 {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    all.filter(|entry| entry.file_name() != ".berth-pool").count() as u64
}

#[test]
fn growth_past_what_is_spare_and_a_process_that_is_missing_are_caught() {
    let with = |descriptors| {
        let mut footprint = Footprint::default();
        footprint.add("descriptors", descriptors, 2);
        footprint
    };
    assert!(with(12).leaks_since(&with(10)).is_empty());
    assert_eq!(with(13).leaks_since(&with(10)), ["descriptors: 10, then Some(13)"]);
    assert_eq!(Footprint::default().leaks_since(&with(10)), ["descriptors: 10, then None"]);
}
