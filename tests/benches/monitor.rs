//! How long the monitor takes, with every setting at its default: to roll back a revision that
//! exits at once, and to hand a fenced instance from one node to another.

use std::process::ExitCode;
use std::time::Duration;

use berth_tests::{
    Berth, Witness, full_or_quick, is_benchmark, record_figure, require_namespaces, uptime,
};

const BERTH: Berth = Berth(env!("CARGO_BIN_EXE_berth-under-test"));
const ROUNDS: usize = 11;

fn main() -> ExitCode {
    if !is_benchmark() {
        return ExitCode::SUCCESS;
    }
    require_namespaces();
    println!("{:<30} {:>8} {:>8} {:>8} {:>8}", "", "min", "median", "max", "goal");
    let (serves, exits) = (0..full_or_quick(ROUNDS, 1)).map(|_| roll_back()).unzip();
    let met = [
        report("rollback, until it runs again", serves, 15.0),
        report("rollback, until `apply` exits", exits, 15.0),
        report("gap of a switch", switch(), 0.2),
    ];
    if met.contains(&false) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

fn report(case: &str, mut times: Vec<Duration>, goal: f64) -> bool {
    times.sort();
    let [min, median, max] =
        [0, times.len() / 2, times.len() - 1].map(|rank| times[rank].as_secs_f64());
    println!("{case:<30} {min:>6.3} s {median:>6.3} s {max:>6.3} s {goal:>6.3} s");
    record_figure(&format!("Monitor: {case}"), "ms", 1000.0 * median);
    max <= goal
}

/// From the start of `apply`: to the first timestamp of the restored revision, and to its exit.
fn roll_back() -> (Duration, Duration) {
    let cluster = BERTH.cluster(3);
    let witness = Witness::new(&cluster.sandbox, "db");
    cluster.apply(&witness.toml(""));
    let began = uptime();
    let output = cluster.try_apply("[workload.db]\ncommand = ['sh', '-c', 'exit 7']", &[]);
    let exited = uptime();
    output.exits(1).says("code 7").says("rolled back to revision 1");
    let restored = witness.run_after(began);
    witness.assert_never_two_copies();
    (restored.first - began, exited - began)
}

/// From the last timestamp of each copy to the first of the next. That includes the witness's own
/// stop and start, and up to the 10 ms between two of its timestamps.
fn switch() -> Vec<Duration> {
    let cluster = BERTH.cluster(3);
    let witness = Witness::new(&cluster.sandbox, "db");
    cluster.apply(&witness.toml("nodes = ['n1', 'n2', 'n3']"));
    for node in cluster.names().iter().cycle().skip(1).take(ROUNDS) {
        cluster.run(&["switch", "db", "--to", node]).ok();
    }
    witness.assert_never_two_copies();
    let runs = witness.runs();
    assert_eq!(runs.len(), ROUNDS + 1);
    runs.array_windows().map(|[old, new]| new.first - old.last).collect()
}
