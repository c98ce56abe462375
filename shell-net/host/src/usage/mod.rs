//! What a node's instances really use. The node keeps the last hour of it in memory, and a server asks
//! for it when a client does. None of it reaches the log.

mod account;
mod sizes;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use berth_base::blocking::on_thread;
use berth_core::format::Format;
use berth_core::model::Epoch;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::keeper::Programs;
use account::Account;
use sizes::Sizes;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(30);
const SAMPLES: usize = 120;
/// A live reading takes this long.
pub const WINDOW: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Query {
    pub epochs: Vec<Epoch>,
    /// The directories of volumes.
    pub volumes: Vec<String>,
    /// Measure now, and do not answer with the last sample.
    pub live: bool,
    pub history: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub instances: BTreeMap<Epoch, Reading>,
    pub volumes: BTreeMap<String, u64>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    pub now: Sample,
    pub total_cpu: Duration,
    /// Each sample with its age, oldest first.
    pub history: Vec<(Duration, Sample)>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    pub cpu_millis: u64,
    pub memory_bytes: u64,
}

#[derive(Default)]
pub struct Meter {
    pub programs: Arc<Programs>,
    tracked: Mutex<BTreeMap<Epoch, Tracked>>,
    sizes: Arc<Sizes>,
}

#[derive(Default)]
struct Tracked {
    accounts: BTreeMap<u32, Account>,
    /// What each account stood at. A restart in place may bring a new one, which begins at nothing.
    counted: BTreeMap<Account, u64>,
    latest: Option<Mark>,
    /// The mark of the last sample, or else the first mark.
    sampled: Option<Mark>,
    samples: VecDeque<(Instant, Sample)>,
}

#[derive(Clone, Copy)]
struct Mark {
    at: Instant,
    total_cpu: Duration,
    memory_bytes: u64,
}

impl Format for Report {
    const NAME: &'static str = "report of use";
}

impl Meter {
    /// Takes a sample of every instance at intervals, until the future is dropped.
    pub async fn watch(self: Arc<Self>) {
        loop {
            sleep(SAMPLE_INTERVAL).await;
            let meter = self.clone();
            on_thread(move || meter.sample()).await;
        }
    }

    pub async fn report(self: &Arc<Self>, query: Query) -> Report {
        let walks = join_all(self.sizes.refresh(&query.volumes));
        let mark = |all: bool| {
            let (meter, epochs) = (self.clone(), BTreeSet::from_iter(query.epochs.iter().copied()));
            on_thread(move || {
                meter.mark(|epoch, old| epochs.contains(&epoch) && (all || old.latest.is_none()))
            })
        };
        let first = mark(query.live).await;
        let mut live = BTreeMap::new();
        let window = sleep(WINDOW);
        timeout(WINDOW, walks).await.ok();
        if query.live {
            window.await;
            let second = mark(true).await.into_iter();
            live.extend(
                second.filter_map(|(epoch, it)| Some((epoch, it.since(*first.get(&epoch)?)))),
            );
        }
        let volumes = query.volumes.iter().filter_map(|it| Some((it.clone(), self.sizes.of(it)?)));
        let (volumes, meter) = (volumes.collect(), self.clone());
        on_thread(move || {
            let tracked = meter.tracked();
            let reading = |epoch: &Epoch| {
                Some((
                    *epoch,
                    tracked.get(epoch)?.reading(live.get(epoch).copied(), query.history)?,
                ))
            };
            Report { instances: query.epochs.iter().filter_map(reading).collect(), volumes }
        })
        .await
    }

    fn sample(&self) {
        let marks = self.mark(|_, _| true);
        let (mut tracked, now) = (self.tracked(), Instant::now());
        // An instance that is between two starts keeps its samples for a while.
        tracked.retain(|_, it| it.latest.is_some_and(|it| now < it.at + 2 * SAMPLE_INTERVAL));
        for (epoch, it) in tracked.iter_mut() {
            if let Some(&mark) = marks.get(epoch) {
                it.add_sample(mark);
            }
        }
    }

    /// Reads the counters of the chosen instances, which blocks.
    fn mark(&self, is_chosen: impl Fn(Epoch, &Tracked) -> bool) -> BTreeMap<Epoch, Mark> {
        let mut pids = BTreeMap::<Epoch, Vec<u32>>::new();
        self.programs
            .pids()
            .iter()
            .for_each(|(tree, &pid)| pids.entry(tree.epoch).or_default().push(pid));
        let mut tracked = self.tracked();
        let marks = pids.into_iter().filter_map(|(epoch, pids)| {
            let it = tracked.entry(epoch).or_default();
            is_chosen(epoch, it).then(|| (epoch, it.mark(&pids)))
        });
        marks.collect()
    }

    fn tracked(&self) -> MutexGuard<'_, BTreeMap<Epoch, Tracked>> {
        self.tracked.lock().expect("nothing panics under this lock")
    }
}

impl Tracked {
    fn mark(&mut self, pids: &[u32]) -> Mark {
        /// A machine that runs containers has many mounts, and only those of cgroups matter.
        static MOUNTS: LazyLock<String> = LazyLock::new(|| {
            let all = std::fs::read("/proc/self/mountinfo").unwrap_or_default();
            let all = String::from_utf8_lossy(&all);
            all.split_inclusive('\n').filter(|line| line.contains(" - cgroup")).collect()
        });
        self.accounts.retain(|pid, _| pids.contains(pid));
        for &pid in pids {
            self.accounts.entry(pid).or_insert_with(|| Account::of(pid, &MOUNTS));
        }
        let total_cpu = self.latest.map_or(Duration::ZERO, |it| it.total_cpu);
        let mut mark = Mark { at: Instant::now(), total_cpu, memory_bytes: 0 };
        let before = std::mem::take(&mut self.counted);
        for account in BTreeSet::from_iter(self.accounts.values()) {
            let Some(counts) = account.read() else { continue };
            let spent = counts.cpu_micros.saturating_sub(before.get(account).copied().unwrap_or(0));
            mark.total_cpu += Duration::from_micros(spent);
            mark.memory_bytes += counts.memory_bytes;
            self.counted.insert(account.clone(), counts.cpu_micros);
        }
        self.sampled.get_or_insert(mark);
        *self.latest.insert(mark)
    }

    fn add_sample(&mut self, mark: Mark) {
        let earlier = self.sampled.replace(mark).filter(|it| it.at + WINDOW <= mark.at);
        if self.samples.len() == SAMPLES {
            self.samples.pop_front();
        }
        self.samples.extend(earlier.map(|earlier| (mark.at, mark.since(earlier))));
    }

    fn reading(&self, live: Option<Sample>, with_history: bool) -> Option<Reading> {
        let (latest, last_sample) = (self.latest?, self.samples.back().map(|it| it.1));
        let history = self.samples.iter().filter(|_| with_history);
        Some(Reading {
            now: live.or(last_sample).unwrap_or(latest.since(self.sampled?)),
            total_cpu: latest.total_cpu,
            history: history.map(|&(at, sample)| (at.elapsed(), sample)).collect(),
        })
    }
}

impl Mark {
    fn since(self, earlier: Self) -> Sample {
        let (spent, span) =
            (self.total_cpu.saturating_sub(earlier.total_cpu), self.at - earlier.at);
        let cpu_millis = (spent.as_micros() * 1000 / span.as_micros().max(1)) as u64;
        Sample { cpu_millis, memory_bytes: self.memory_bytes }
    }
}
