//! A client that never waits: each call of `step` carries it on. It takes turns at a read and a
//! batch of changes, each to another key, so no write is overwritten before it has been judged.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use berth_tests::{Cluster, Output, Process, uptime};
use rand::Rng;
use rand::seq::IndexedRandom;
use serde_json::Value;

use super::ledger::{Answer, Ledger, Values, Write};
use super::tally::Tally;
use super::{Random, SERVERS};
use crate::ask;

/// Between two commands, which leaves the cores to other tests.
const PAUSE: Duration = Duration::from_millis(500);

pub trait Role {
    /// The command that reads all its keys.
    fn read(&self) -> &'static str;
    fn values(&self, answer: &Value) -> Values;
    fn batch(&mut self, cluster: &Cluster, values: &Values, random: &mut Random) -> Vec<Change>;
}

pub struct Change {
    /// What it is counted as.
    pub kind: &'static str,
    pub line: String,
    pub write: Option<Write>,
}

pub struct Client {
    name: &'static str,
    role: Box<dyn Role>,
    random: Random,
    ledger: Ledger,
    batch: VecDeque<Change>,
    /// With no change, it is a read.
    running: Option<(Process, Option<Change>)>,
    next_at: Instant,
    /// It begins no further change.
    retiring: bool,
    /// The answer to its last read.
    pub seen: Value,
    /// How many of its commands have succeeded.
    pub served: u32,
}

impl Client {
    pub fn new(name: &'static str, role: impl Role + 'static, random: Random) -> Self {
        Self {
            name,
            role: Box::new(role),
            random,
            ledger: Ledger::default(),
            batch: VecDeque::new(),
            running: None,
            next_at: Instant::now(),
            retiring: false,
            seen: Value::Null,
            served: 0,
        }
    }

    pub fn step(&mut self, cluster: &Cluster, tally: &mut Tally) {
        if let Some((process, change)) = self.running.take_if(|(process, _)| !process.is_running())
        {
            let kind = change.as_ref().map_or("read", |change| change.kind);
            let answer = self.hear(cluster, &process.wait(), change);
            tally.count_answer(kind, answer);
            self.served += u32::from(answer == Answer::Acknowledged);
            self.next_at = Instant::now() + PAUSE;
        } else if self.running.is_none() && !self.retiring && Instant::now() >= self.next_at {
            self.begin(cluster);
        }
    }

    /// Returns whether its last command has ended.
    pub fn retire(&mut self) -> bool {
        self.retiring = true;
        self.running.is_none()
    }

    /// For a cluster that is whole again. Returns what its keys hold.
    pub fn read_finally(&mut self, cluster: &Cluster) -> Values {
        self.judge(ask(cluster, self.role.read()))
    }

    fn begin(&mut self, cluster: &Cluster) {
        let change = self.batch.pop_front();
        let line = change.as_ref().map_or(self.role.read(), |change| &change.line);
        let mut command = cluster.client();
        command.args(["--config", &cluster.config, "--json"]).args(line.split(' '));
        // By itself it would stay away from a server that is cut off, which is the one to lie.
        if self.random.random_ratio(1, 6) {
            let server = SERVERS.choose(&mut self.random).unwrap();
            command.args(["--addr", &cluster.address(server).to_string()]);
        }
        self.running = Some((cluster.sandbox.spawn_again(self.name, &mut command), change));
    }

    fn hear(&mut self, cluster: &Cluster, output: &Output, change: Option<Change>) -> Answer {
        let answer = match output.code {
            Some(0) => Answer::Acknowledged,
            Some(1 | 3) if output.json::<Value>()["error"]["maybe_applied"] == true => {
                Answer::Unknown
            }
            Some(1 | 3) => Answer::Refused,
            _ => panic!("{output:?}"),
        };
        match change {
            Some(Change { line, write, .. }) => {
                eprintln!("{:.1?}   {line}: {answer:?}", uptime());
                write.into_iter().for_each(|write| self.ledger.record(write, answer));
            }
            None if answer == Answer::Acknowledged => {
                let values = self.judge(output.json());
                self.batch = self.role.batch(cluster, &values, &mut self.random).into();
            }
            None => {}
        }
        answer
    }

    fn judge(&mut self, answer: Value) -> Values {
        let values = self.role.values(&answer);
        if let Err(lie) = self.ledger.judge(&values) {
            panic!("the {} was misled: {lie}", self.name);
        }
        self.seen = answer;
        values
    }
}
