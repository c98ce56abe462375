//! What nodes offer, draining them, quotas, volumes and watches.

use std::process::Command;

use berth_tests::{Cluster, Output, Signal};
use serde_json::{Value, json};

use crate::{BERTH, script};

const NAP: &str = "exec sleep 300";

#[track_caller]
fn run(cluster: &Cluster, line: &str) -> Output {
    cluster.run(&line.split(' ').collect::<Vec<_>>())
}

#[track_caller]
fn ask(cluster: &Cluster, line: &str) -> Value {
    run(cluster, &format!("{line} --json")).ok().json()
}

#[test]
fn a_drain_ends_only_when_a_slow_instance_has_exited() {
    let cluster = BERTH.cluster(3);
    let slow =
        "trap 'until [ -e go ]; do sleep 0.05; done; exit' TERM; while :; do sleep 0.1; done";
    cluster.apply(&script("db", slow, "nodes = ['n2', 'n3']\nstop_timeout = '2m'"));
    let mut drain = cluster.spawn(&["node", "drain", "n2"]);
    drain.wait_to_print("1 left on n2: db slot 0 is stopping, on its way to n3");
    assert!(cluster.status().node_is("n2", "draining") && drain.is_running());

    cluster.sandbox.write("go", "");
    drain.wait().ok().says("n2: drained");
    cluster.wait_until("db on n3", |status| status.running_on("db") == ["n3"]);
    run(&cluster, "node drain n3 --timeout 1s").exits(1).says("db slot 0 cannot move");
    run(&cluster, "node undrain 2").ok().says("n2: ready");
    cluster.wait_until("db back on n2", |status| status.running_on("db") == ["n2"]);
}

#[test]
fn a_lost_node_is_recorded_as_drained_and_returns_so() {
    let mut cluster = BERTH.cluster(1);
    cluster.add("w1", &["--role", "worker"]);
    cluster.crash("w1");
    cluster.wait_until("its loss", |status| status.node_is("w1", "lost"));
    run(&cluster, "node drain w1").ok().says("recorded as drained");
    cluster.start("w1");
    cluster.wait_until("its return", |status| status.node_is("w1", "drained"));
}

#[test]
fn a_declared_gpu_reaches_the_environment_and_the_inventory() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    cluster.add("n1", &["--gpu", "model=T4,memory=16GiB", "--gpu", "model=L4,memory=24GiB"]);
    let tell = format!("echo has $CUDA_VISIBLE_DEVICES at $BERTH_GPU_THOUSANDTHS; {NAP}");
    cluster.apply(&script("infer", &tell, "gpus = { count = 0.25, models = ['L4'] }"));
    cluster.wait_for_log("infer", "has 1 at 250");
    let inventory = ask(&cluster, "inventory");
    let active = |device: usize| &inventory["nodes"][0]["gpus"][device]["active_thousandths"];
    assert_eq!([active(0), active(1)], [0, 250]);
    assert_eq!(inventory["total"]["free"]["gpu_thousandths"], 1750);
}

#[test]
fn a_local_volume_pins_its_instance_and_outlives_it() {
    let mut cluster = BERTH.cluster(1);
    cluster.add("w1", &["--role", "worker", "--pool", "name=fast,class=ssd,size=1GiB"]);
    run(&cluster, "volume create data --class ssd --size 600MiB").ok().says("fast on w1");
    run(&cluster, "volume create more --class ssd --size 600MiB").exits(1).says("short of");
    cluster.apply(&script("db", NAP, "volumes = ['data']"));
    let id = ask(&cluster, "volume list")["items"][0]["id"].take();
    assert_eq!(ask(&cluster, &format!("volume show {id}"))["attachments"][0]["node"], "w1");
    run(&cluster, "node drain w1 --timeout 1s").exits(1).says("db slot 0 cannot move");
    assert_eq!(cluster.status().running_on("db"), ["w1"]);
    run(&cluster, "volume delete data").exits(1).says("attached");

    run(&cluster, "delete db").ok();
    run(&cluster, &format!("volume delete {id}")).ok().says("data: deleted");
    assert_eq!(ask(&cluster, "pool list")["items"][0]["used_bytes"], 0);
}

#[test]
fn a_filtered_watch_is_told_when_a_workload_loses_its_label() {
    let cluster = BERTH.cluster(1);
    let labelled = |tier| script("db", NAP, &format!("labels = {{ tier = '{tier}' }}"));
    let mut watch = cluster.spawn(&["watch", "-l", "tier=hot"]);
    watch.wait_to_print("watching from");
    cluster.apply(&labelled("hot"));
    watch.wait_to_print("workload db: up");
    run(&cluster, "list -l tier=hot").ok().says("db");
    cluster.apply(&labelled("cold"));
    watch.wait_to_print("workload db: does not match");
    assert_eq!(ask(&cluster, "list -l tier=hot")["items"], json!([]));
}

#[test]
fn detected_gpus_are_in_pci_order_and_a_failed_one_costs_only_a_warning() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/nvml_stand_in.rs");
    let mut rustc = Command::new("rustc");
    rustc.args(["--edition=2024", "--crate-type=cdylib", source, "-o"]);
    assert!(rustc.arg(cluster.sandbox.path("libnvidia-ml.so.1")).status().unwrap().success());
    cluster.wrapper = vec!["env", "LD_LIBRARY_PATH=."];
    cluster.add("n1", &[]);
    cluster.add("n2", &["--role", "worker", "--no-gpus"]);
    cluster.sandbox.write("gpu-lost", "");
    cluster.add("n3", &["--role", "worker"]);

    let nodes = ask(&cluster, "node list")["items"].take();
    let describe = |gpu: &Value| json!([gpu["vendor"], gpu["model"], gpu["memory_bytes"]]);
    let found: Vec<_> = nodes[0]["gpus"].as_array().unwrap().iter().map(describe).collect();
    let expected = [("NVIDIA L4", 24_u64 << 30), ("Tesla T4", 16 << 30)];
    assert_eq!(found, expected.map(|(model, memory)| json!(["nvidia", model, memory])));
    assert_eq!([&nodes[1]["gpus"], &nodes[2]["gpus"]], [&json!([]); 2]);
    assert!(nodes[0]["capacity"]["disk_bytes"].as_u64().unwrap() > 0);
    cluster.stop("n3", Signal::TERM).says("NVML failed");
}

#[test]
fn a_quota_refuses_growth_until_it_is_lifted() {
    let cluster = BERTH.cluster(1);
    run(&cluster, "namespace create shop --cpu 1 --volumes 0").ok();
    let web = |replicas| script("web", NAP, &format!("cpu = 0.5\nreplicas = {replicas}"));
    cluster.try_apply(&web(2), &["-n", "shop"]).ok();
    cluster.try_apply(&web(3), &["-n", "shop"]).exits(1).says("past its quota of 1");
    let shop = ask(&cluster, "namespace show shop");
    assert_eq!([&shop["usage"]["cpu_millis"], &shop["quota"]["cpu_millis"]], [1000, 1000]);

    run(&cluster, "namespace set shop --cpu -1").exits(2).says("cannot be negative");
    run(&cluster, "namespace set shop --cpu none").ok();
    cluster.try_apply(&web(3), &["-n", "shop"]).ok();
    run(&cluster, "pool set nfs --size 1GiB").ok();
    run(&cluster, "volume create shop/a --pool nfs --size 1MiB").exits(1).says("quota of 0");
    run(&cluster, "namespace delete shop").exits(1).says("still has workloads");
}

#[test]
fn a_watch_carries_on_at_another_server_and_misses_nothing() {
    let mut cluster = BERTH.cluster(3);
    let from = ask(&cluster, "list")["version"].to_string();
    run(&cluster, "namespace set before").ok();
    // The next command starts with the server that answered the last.
    run(&cluster, &format!("list --addr {}", cluster.address("n1"))).ok();
    let mut watch = cluster.spawn(&["watch", "--kind", "namespace", "--from", &from]);
    watch.wait_to_print("namespace before");
    cluster.kill("n1");
    cluster.status();
    run(&cluster, "namespace set after").ok();
    watch.wait_to_print("namespace after");
    assert_eq!(watch.output().stdout.lines().count(), 2);
}

#[test]
fn a_list_reads_past_its_first_page() {
    let cluster = BERTH.cluster(1);
    for numbers in [0..1000, 1000..1001] {
        let idle = |number| script(&format!("w{number}"), NAP, "replicas = 0");
        cluster.try_apply(&numbers.map(idle).collect::<String>(), &["--detach"]).ok();
    }
    assert_eq!(ask(&cluster, "list")["items"].as_array().unwrap().len(), 1001);
}
