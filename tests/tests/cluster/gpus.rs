//! GPUs that a node is told of, or finds.

use std::process::Command;

use berth_tests::{Cluster, Signal};
use serde_json::{Value, json};

use crate::{BERTH, IDLE, ask, script};

#[test]
fn a_declared_gpu_reaches_the_environment_and_the_inventory() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    cluster.add("n1", &["--gpu", "model=T4,memory=16GiB", "--gpu", "model=L4,memory=24GiB"]);
    let tell = format!("echo has $CUDA_VISIBLE_DEVICES at $BERTH_GPU_THOUSANDTHS; {IDLE}");
    cluster.apply(&script("infer", &tell, "gpus = { count = 0.25, models = ['L4'] }"));
    cluster.wait_for_log("infer", "has 1 at 250");
    let inventory = ask(&cluster, "inventory");
    let active = |device: usize| &inventory["nodes"][0]["gpus"][device]["active_thousandths"];
    assert_eq!([active(0), active(1)], [0, 250]);
    assert_eq!(inventory["total"]["free"]["gpu_thousandths"], 1750);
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
