//! The workload behind `berth_tests::Witness`: `witness FILE [BEAT_MILLIS BEATS]`. It and an
//! orphaned grandchild, in a session of its own, each append `RUN NODE EPOCH WHO FIRST LAST LAST`
//! to the file, and then keep `LAST` up to date in place. So the file grows only with starts, and
//! a reader knows a line that it has caught half written. Times are nanoseconds.

use std::env;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

const BEAT_MILLIS: u64 = 10;
/// So that even a test that is killed leaves nothing for long.
const BEATS: u64 = 30_000;

fn main() -> io::Result<()> {
    let arguments: Vec<_> = env::args().collect();
    let (program, file) = (&arguments[0], &arguments[1]);
    let number = |at: usize| arguments.get(at).map(|text| text.parse().expect("a number"));
    let first = uptime();
    let run = env::var("WITNESS_RUN").unwrap_or_else(|_| first.to_string());
    let descend = |who| {
        let variables = [("WITNESS_RUN", run.as_str()), ("WITNESS_WHO", who)];
        Command::new(program).args(&arguments[1..]).envs(variables).spawn()
    };
    let who = env::var("WITNESS_WHO").unwrap_or_else(|_| "main".to_owned());
    match who.as_str() {
        "child" => return descend("grandchild").map(drop),
        "grandchild" => _ = rustix::process::setsid()?,
        _ => {}
    }

    let [node, epoch] = ["BERTH_NODE", "BERTH_EPOCH"].map(|name| env::var(name).expect(name));
    let (mut log, last) = (File::options().append(true).create(true).open(file)?, twice(first));
    log.write_all(format!("{run} {node} {epoch} {who} {first} {last}").as_bytes())?;
    let place = log.stream_position()? - last.len() as u64;
    // A file that is open for appending ignores the offset of a write.
    let log = File::options().write(true).open(file)?;
    if who == "main" {
        descend("child")?.wait()?;
    }
    for _ in 0..number(3).unwrap_or(BEATS) {
        log.write_all_at(twice(uptime()).as_bytes(), place)?;
        std::thread::sleep(Duration::from_millis(number(2).unwrap_or(BEAT_MILLIS)));
    }
    Ok(())
}

/// Always of the same length.
fn twice(time: u128) -> String {
    format!("{time:020} {time:020}\n")
}

fn uptime() -> u128 {
    Duration::try_from(clock_gettime(ClockId::Boottime)).expect("it is not negative").as_nanos()
}
