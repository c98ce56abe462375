//! Workloads keep every core busy for five minutes, or for `BERTH_SATURATION_SECONDS`. It fails if
//! a lease lapses or a fenced instance is restarted. Every setting is the default.

use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs, thread};

use berth_tests::{Berth, Cluster, Witness, is_benchmark, metric, require_namespaces, uptime};

const BERTH: Berth = Berth(env!("CARGO_BIN_EXE_berth-under-test"));
const NODES: [&str; 3] = ["n1", "n2", "n3"];
const SPINNERS_PER_CORE: usize = 12;
/// Of the cores' time, or the run has shown nothing.
const MIN_BUSY: f64 = 0.98;

fn main() -> ExitCode {
    if !is_benchmark() {
        return ExitCode::SUCCESS;
    }
    require_namespaces();
    let seconds = env::var("BERTH_SATURATION_SECONDS").map_or(300, |text| text.parse().unwrap());
    let (duration, cores) =
        (Duration::from_secs(seconds), thread::available_parallelism().unwrap());
    let mut cluster = Cluster::new(BERTH.sandbox());
    let metrics = NODES.map(|node| {
        let address = cluster.sandbox.free_address();
        cluster.add(
            node,
            &["--metrics", &address.to_string(), "--cpu", &(4 * cores.get()).to_string()],
        );
        address
    });
    cluster.wait_until_healthy();
    let life = duration + Duration::from_secs(300);
    let witnesses = NODES.map(|node| Witness::lasting(&cluster.sandbox, node, life));
    // With only one node it would be anchored, and outlive a lapse.
    let pinned = |it: &Witness| {
        it.toml(&format!(
            "nodes = ['{}']\ndrp_nodes = ['{}']",
            it.name(),
            NODES[usize::from(it.name() == NODES[0])]
        ))
    };
    cluster.apply(&String::from_iter(witnesses.iter().map(pinned)));
    let terms = || metrics.map(|node| metric(node, "berth_raft_term")).into_iter().max().unwrap();
    let first_term = terms();

    // They have no `cpu`, and so no limit.
    let (spinners, life) = (SPINNERS_PER_CORE * cores.get(), life.as_secs());
    cluster.apply(&format!(
        "[workload.spinner]\nreplicas = {spinners}
        command = ['timeout', '{life}', 'sh', '-c', 'while :; do :; done']"
    ));
    let [busy_before, all_before] = core_ticks();
    thread::sleep(duration);
    let ([busy, all], ended) = (core_ticks(), uptime());
    let busy = (busy - busy_before) as f64 / (all - all_before) as f64;
    let spinning = cluster.status().running_on("spinner").len();
    println!(
        "{spinning} of {spinners} instances kept {cores} cores {:.1}% busy for {seconds} s, \
        with {} elections",
        100.0 * busy,
        terms() - first_term
    );

    println!("{:<6} {:>7} {:>9}", "node", "lapses", "restarts");
    let mut held = busy >= MIN_BUSY && spinning == spinners;
    for (witness, node) in witnesses.iter().zip(metrics) {
        witness.assert_never_two_copies();
        let (lapses, runs) = (metric(node, "berth_lease_lapses_total"), witness.runs());
        println!("{:<6} {lapses:>7} {:>9}", witness.name(), runs.len() - 1);
        held &= lapses == 0 && matches!(&runs[..], [only] if only.last > ended);
    }
    if held { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Of all cores together: those that were not idle, and all.
fn core_ticks() -> [u64; 2] {
    let text = fs::read_to_string("/proc/stat").unwrap();
    let ticks = text.split_whitespace().skip(1).take(8).map(|field| field.parse().unwrap());
    let ticks: Vec<u64> = ticks.collect();
    let (all, idle, waiting) = (ticks.iter().sum(), ticks[3], ticks[4]);
    [all - idle - waiting, all]
}
