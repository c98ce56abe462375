//! How long a fenced instance is gone when its machine dies or shuts down: from the signal to the
//! first timestamp that the replacement writes. Every setting is the default.

use std::process::ExitCode;
use std::time::Duration;

use berth_tests::{
    Berth, Cluster, Signal, Witness, full_or_quick, is_benchmark, record_figure,
    require_namespaces, uptime,
};

const BERTH: Berth = Berth(env!("CARGO_BIN_EXE_berth-under-test"));
/// The time of the kill steps through one of these, because the wait counts from the last renewal.
const RENEW_INTERVAL: Duration = Duration::from_millis(500);

/// Ends the node of this name.
type End = fn(&mut Cluster, &str);

fn main() -> ExitCode {
    if !is_benchmark() {
        return ExitCode::SUCCESS;
    }
    require_namespaces();
    println!("{:<36} {:>7} {:>7} {:>7} {:>7}", "ended", "min", "median", "max", "goal");
    let (rounds, mut met) = (full_or_quick(11, 1), true);
    let shut_down: End = |cluster, node| cluster.signal(node, Signal::USR1);
    let cases: [(_, End, _, _); 4] = [
        ("owner", Cluster::crash, false, 5.0),
        ("owner, which also leads", Cluster::crash, true, 6.0),
        ("owner that shuts down", shut_down, false, 0.5),
        ("owner that leads, and shuts down", shut_down, true, 0.5),
    ];
    for (case, end, leads, goal) in cases {
        let mut times: Vec<_> = (0..rounds)
            .map(|round| fail_over(end, leads, RENEW_INTERVAL * round / rounds))
            .collect();
        times.sort();
        let [min, median, max] =
            [0, rounds / 2, rounds - 1].map(|rank| times[rank as usize].as_secs_f64());
        println!("{case:<36} {min:>5.2} s {median:>5.2} s {max:>5.2} s {goal:>5.2} s");
        record_figure(&format!("Failover from the {case}"), "s", median);
        met &= max <= goal;
    }
    if met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn fail_over(end: End, owner_leads: bool, delay: Duration) -> Duration {
    let mut cluster = BERTH.cluster(3);
    let leader = cluster.status().leader.unwrap();
    let mut preferred = cluster.names();
    preferred.sort_by_key(|name| (*name == leader) != owner_leads);
    let witness = Witness::new(&cluster.sandbox, "db");
    cluster.apply(&witness.toml(&format!("nodes = {preferred:?}")));
    let old = witness.first_run();
    assert_eq!(cluster.status().leader.as_ref() == Some(&old.node), owner_leads);

    std::thread::sleep(RENEW_INTERVAL + delay);
    let killed = uptime();
    end(&mut cluster, &old.node);
    let new = witness.run_after(killed);
    witness.assert_never_two_copies();
    new.first - killed
}
