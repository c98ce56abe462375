//! The workload behind `berth_tests::Witness`. It and an orphaned grandchild, in a session of its
//! own, append `RUN NODE EPOCH WHO NANOSECONDS` to one file.

use std::env;
use std::fs::File;
use std::io::{self, Write};
use std::process::Command;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

const BEAT: Duration = Duration::from_millis(10);
/// So that even a test that is killed leaves nothing for long.
const MAX_BEATS: u32 = 30_000;

fn main() -> io::Result<()> {
    let arguments: Vec<_> = env::args().collect();
    let (program, file) = (&arguments[0], &arguments[1]);
    let run = arguments.get(2).cloned().unwrap_or_else(|| uptime().to_string());
    let descend = |who: &str| Command::new(program).args([file, &run]).arg(who).spawn();
    let who = arguments.get(3).map_or("main", String::as_str);
    if who == "child" {
        return descend("grandchild").map(drop);
    }

    let mut log = File::options().append(true).create(true).open(file)?;
    let [node, epoch] = ["BERTH_NODE", "BERTH_EPOCH"].map(|name| env::var(name).expect(name));
    let mut beat =
        || log.write_all(format!("{run} {node} {epoch} {who} {}\n", uptime()).as_bytes());
    if who == "main" {
        beat()?;
        descend("child")?.wait()?;
    } else {
        rustix::process::setsid()?;
    }
    for _ in 0..MAX_BEATS {
        beat()?;
        std::thread::sleep(BEAT);
    }
    Ok(())
}

fn uptime() -> u128 {
    Duration::try_from(clock_gettime(ClockId::Boottime)).expect("it is not negative").as_nanos()
}
