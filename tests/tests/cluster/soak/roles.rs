//! What the clients ask for. Each change writes a number that no other has.

use berth_tests::{Cluster, Docker, Witness};
use rand::Rng;
use rand::seq::IndexedRandom;
use serde_json::Value;

use super::client::{Change, Role};
use super::ledger::{Values, Write};
use super::rows::{Rows, VOLUME};
use super::{NODES, Random};
use crate::{QUICK, script};

/// The workload that is not fenced, and the command line of each of its instances.
pub const WEB: (&str, &str) = ("web", "sleep 86400 ");
const WRITER_KEYS: usize = 8;
/// More than a page, so that a full disk has no room for it, in the store or as a file.
const FILE_BYTES: usize = 5000;

/// It keeps numbers in the quotas of namespaces.
#[derive(Default)]
pub struct Writer {
    number: u64,
}

/// It applies, deletes and switches workloads, drains nodes, moves the volume, and leaves
/// reservations to expire.
pub struct Operator {
    /// Each workload's name and table.
    tables: Vec<(String, String)>,
    number: u64,
}

impl Role for Writer {
    fn read(&self) -> &'static str {
        "namespace list"
    }

    fn values(&self, answer: &Value) -> Values {
        keyed(&answer["items"], |namespace| namespace["quota"]["workloads"].as_u64())
    }

    fn batch(&mut self, _: &Cluster, _: &Values, _: &mut Random) -> Vec<Change> {
        let write = |key| {
            self.number += 1;
            let line = format!("namespace set k{key} --workloads {}", self.number);
            writing("write", line, &format!("k{key}"), Some(self.number))
        };
        (0..WRITER_KEYS).map(write).collect()
    }
}

impl Role for Operator {
    fn read(&self) -> &'static str {
        "status"
    }

    fn values(&self, answer: &Value) -> Values {
        let mut values = keyed(&answer["nodes"], |node| (node["drained"] == true).then_some(1));
        values.extend(keyed(&answer["workloads"], |workload| {
            let number = workload["labels"]["number"].as_str()?.parse().ok();
            number.filter(|_| workload["status"] != "deleting")
        }));
        values
    }

    fn batch(&mut self, cluster: &Cluster, values: &Values, random: &mut Random) -> Vec<Change> {
        let mut batch = Vec::new();
        for workload in 0..self.tables.len() {
            let name = &self.tables[workload].0;
            // Every other one is seldom touched, so that faults also meet instances at rest.
            batch.push(match random.random_range(0..if workload % 2 == 0 { 12 } else { 100 }) {
                _ if !values.contains_key(name) => self.apply(cluster, workload),
                0..3 => self.apply(cluster, workload),
                3..6 => {
                    Change { kind: "switch", line: format!("switch {name} --detach"), write: None }
                }
                6 => writing("delete", format!("delete {name} --detach"), name, None),
                _ => continue,
            });
        }
        match random.random_range(0..4) {
            0 => batch.push(drain_or_undrain(values, random)),
            1 => batch.push(self.reserve(cluster)),
            2 => {
                let node = NODES.choose(random).unwrap();
                let line = format!("volume move {VOLUME} --to {node} --detach");
                batch.push(Change { kind: "move", line, write: None });
            }
            _ => {}
        }
        batch
    }
}

impl Operator {
    pub fn new(witnesses: &[Witness; 5], docker: &Docker, rows: &Rows) -> Self {
        // A rollback would be a write that no client was told of.
        let keys = format!("{QUICK}\nupdate.auto_rollback = false");
        let replicated = format!("{keys}\nreplicas = 2\nreplace_after = '2s'");
        let web = script(WEB.0, &format!("exec {}", WEB.1), &replicated);
        let contained =
            format!("{keys}\nimage = '{}'\nnetwork = '{}'", docker.image, docker.network);
        let container = |it: &Witness| it.toml(&format!("{contained}\nmounts = [{}]", it.mounts()));
        let [a, b, c, d, db] = witnesses;
        let tables =
            [a.toml(&keys), b.toml(&keys), container(c), container(d), rows.toml(db, &contained)];
        let fenced = witnesses.iter().map(|one| one.name().to_owned()).zip(tables);
        let tables = fenced.chain([(WEB.0.to_owned(), web)]).collect();
        Self { tables, number: 0 }
    }

    /// Its file changes, so every instance is replaced.
    fn apply(&mut self, cluster: &Cluster, workload: usize) -> Change {
        self.number += 1;
        let ((name, table), number) = (&self.tables[workload], self.number);
        let file = format!("{{ path = 'number', content = '{number:FILE_BYTES$}' }}");
        cluster.sandbox.write(name, format!("{table}labels.number = '{number}'\nfiles = [{file}]"));
        writing("apply", format!("apply {name} --detach"), name, Some(number))
    }

    fn reserve(&mut self, cluster: &Cluster) -> Change {
        self.number += 1;
        cluster.sandbox.write("held", script(&format!("held{}", self.number), "true", ""));
        Change { kind: "reserve", line: "reserve held --ttl 3s".to_owned(), write: None }
    }
}

fn drain_or_undrain(values: &Values, random: &mut Random) -> Change {
    if let Some(node) = NODES.into_iter().find(|node| values.contains_key(*node)) {
        return writing("undrain", format!("node undrain {node}"), node, None);
    }
    let node = NODES.choose(random).unwrap();
    writing("drain", format!("node drain {node} --detach"), node, Some(1))
}

fn writing(kind: &'static str, line: String, key: &str, value: Option<u64>) -> Change {
    Change { kind, line, write: Some(Write { key: key.to_owned(), value }) }
}

/// By the name of each item that has a value.
fn keyed(items: &Value, value: impl Fn(&Value) -> Option<u64>) -> Values {
    let pair = |item: &Value| Some((item["name"].as_str().unwrap().to_owned(), value(item)?));
    items.as_array().unwrap().iter().filter_map(pair).collect()
}
