//! What the whole machine is using, for `berth node list`.

use std::fs;
use std::time::Duration;

use berth_core::Input;
use berth_core::model::{ByteCount, Load, MilliCpu};
use tokio::sync::mpsc::Sender;

const FIRST_INTERVAL: Duration = Duration::from_millis(250);
const INTERVAL: Duration = Duration::from_secs(5);

/// The time that all cores together have spent, in the kernel's ticks.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Ticks {
    busy: u64,
    all: u64,
    cores: u64,
}

/// Tells the core the machine's load at intervals, until the future is dropped.
pub async fn watch(inputs: Sender<Input>) {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let (mut before, mut pause) = (None, FIRST_INTERVAL);
    loop {
        let now = ticks(&read("/proc/stat"));
        if let (Some(before), Some(now), Some(memory)) =
            (before, now, memory(&read("/proc/meminfo")))
        {
            inputs.send(Input::Load(Load { cpu: now.since(before), memory })).await.ok();
        }
        before = now;
        tokio::time::sleep(std::mem::replace(&mut pause, INTERVAL)).await;
    }
}

impl Ticks {
    fn since(self, before: Self) -> MilliCpu {
        let (busy, all) =
            (self.busy.saturating_sub(before.busy), self.all.saturating_sub(before.all));
        MilliCpu(busy * self.cores * 1000 / all.max(1))
    }
}

/// The columns are user, nice, system, idle, iowait, irq, softirq and steal.
fn ticks(stat: &str) -> Option<Ticks> {
    let columns = stat.lines().next()?.split_whitespace().skip(1).take(8);
    let columns: Vec<u64> = columns.map(|column| column.parse().ok()).collect::<Option<_>>()?;
    let (all, idle) = (columns.iter().sum::<u64>(), columns.get(3..5)?.iter().sum::<u64>());
    let cores = stat.lines().skip(1).filter(|line| line.starts_with("cpu")).count() as u64;
    Some(Ticks { busy: all - idle, all, cores })
}

fn memory(info: &str) -> Option<ByteCount> {
    let kibibytes = |key| -> Option<u64> {
        info.lines()
            .find_map(|line| line.strip_prefix(key))?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    };
    Some(ByteCount(kibibytes("MemTotal:")?.saturating_sub(kibibytes("MemAvailable:")?) << 10))
}

#[test]
fn use_is_what_is_neither_idle_nor_available() {
    let at = |columns| ticks(&format!("cpu  {columns}\ncpu0 0\ncpu1 0\nintr 5")).unwrap();
    assert_eq!(at("40 0 10 100 60 0 0 0 9 9").since(at("0 0 0 10 0 0 0 0 0 0")), MilliCpu(500));
    assert_eq!(memory("MemTotal:  9 kB\nMemFree: 1 kB\nMemAvailable: 5 kB"), Some(ByteCount(4096)));
}
