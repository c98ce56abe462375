//! What pools and namespaces have room for.

use crate::{BERTH, IDLE, ask, script};

#[test]
fn a_local_volume_pins_its_instance_and_outlives_it() {
    let mut cluster = BERTH.cluster(1);
    cluster.add("w1", &["--role", "worker", "--pool", "name=fast,class=ssd,size=1GiB"]);
    cluster.run_line("volume create data --class ssd --size 600MiB").ok().says("fast on w1");
    cluster.run_line("volume create more --class ssd --size 600MiB").exits(1).says("short of");
    cluster.apply(&script("db", IDLE, "volumes = ['data']"));
    let id = ask(&cluster, "volume list")["items"][0]["id"].take();
    assert_eq!(ask(&cluster, &format!("volume show {id}"))["attachments"][0]["node"], "w1");
    cluster.run_line("node drain w1 --timeout 1s").exits(1).says("db slot 0 cannot move");
    assert_eq!(cluster.status().running_on("db"), ["w1"]);
    cluster.run_line("volume delete data").exits(1).says("attached");

    cluster.run_line("delete db").ok();
    cluster.run_line(&format!("volume delete {id}")).ok().says("data: deleted");
    assert_eq!(ask(&cluster, "pool list")["items"][0]["used_bytes"], 0);
}

#[test]
fn a_quota_refuses_growth_until_it_is_lifted() {
    let cluster = BERTH.cluster(1);
    cluster.run_line("namespace create shop --cpu 1 --volumes 0").ok();
    let web = |replicas| script("web", IDLE, &format!("cpu = 0.5\nreplicas = {replicas}"));
    cluster.try_apply(&web(2), &["-n", "shop"]).ok();
    cluster.try_apply(&web(3), &["-n", "shop"]).exits(1).says("past its quota of 1");
    let shop = ask(&cluster, "namespace show shop");
    assert_eq!([&shop["usage"]["cpu_millis"], &shop["quota"]["cpu_millis"]], [1000, 1000]);

    cluster.run_line("namespace set shop --cpu -1").exits(2).says("cannot be negative");
    cluster.run_line("namespace set shop --cpu none").ok();
    cluster.try_apply(&web(3), &["-n", "shop"]).ok();
    cluster.run_line("pool set nfs --size 1GiB").ok();
    cluster.run_line("volume create shop/a --pool nfs --size 1MiB").exits(1).says("quota of 0");
    cluster.run_line("namespace delete shop").exits(1).says("still has workloads");
}
