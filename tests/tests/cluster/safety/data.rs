//! Data is not lost to a missing disk, a mount, a slip of the hand or a hasty stop.

use std::fs;

use berth_tests::{Cluster, Terminal, wait_until};

use super::on_machine;
use crate::{BERTH, QUICK, quick};

const WRITER: &str = "echo row >> $BERTH_VOLUME_DATA/rows; echo has $(cat $BERTH_VOLUME_DATA/rows).
    exec sleep 300";

#[test]
fn a_volume_whose_disk_is_not_mounted_is_neither_made_anew_nor_taken_for_erased() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    on_machine(&cluster, "mkdir disk");
    cluster.add("n1", &["--pool", "name=fast,size=1GiB,path=disk"]);
    cluster.run_line("volume create data --pool fast --size 1MiB --source d").ok();
    cluster.apply(&quick("db", WRITER, "volumes = ['data']"));
    cluster.wait_for_log("db", "has row.");
    cluster.run_line("stop db").ok();

    on_machine(&cluster, "mv disk/d disk/elsewhere");
    cluster.run_line("start db").exits(1).says("the volume data had its data in");
    cluster.run_line("stop db").ok();
    on_machine(&cluster, "mv disk/elsewhere disk/d; mv disk unmounted; mkdir disk");
    cluster
        .run_line("start db")
        .exits(1)
        .says("disk is not the pool that this node had there: mount");
    cluster.run_line("delete db").ok();
    cluster.run_line("volume delete data").ok();
    cluster.process("n1").unwrap().wait_to_print("cannot erase");
    assert_eq!(on_machine(&cluster, "ls -A disk; cat unmounted/d/rows"), "row\n");
}

#[test]
fn a_new_volume_is_not_made_on_a_node_that_has_never_had_the_share_mounted() {
    let cluster = BERTH.cluster(2);
    on_machine(&cluster, "mkdir share");
    let share = cluster.sandbox.path("share");
    cluster
        .run_line(&format!("pool set nfs --class network --size 1GiB --path {}", share.display()))
        .ok();
    for name in ["first", "data"] {
        cluster.run(&["volume", "create", name, "--pool", "nfs", "--size", "1MiB"]).ok();
    }
    cluster.apply(&quick("app", crate::IDLE, "volumes = ['first']\nnodes = ['n1']"));
    on_machine(&cluster, "mv share unmounted; mkdir share");
    let file = quick("db", WRITER, "volumes = ['data']\nnodes = ['n2']");
    cluster.try_apply(&file, &[]).exits(1).says("mount its disk there");
    assert_eq!(on_machine(&cluster, "ls -A share"), "");
}

#[test]
#[ignore = "needs root"]
fn an_erasure_does_not_cross_a_mount() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    cluster.add("n1", &["--pool", "name=local,size=1GiB"]);
    cluster.run_line("volume create data --pool local --size 1MiB --source d").ok();
    cluster.apply(&quick("db", WRITER, "volumes = ['data']"));
    let _disk = cluster.sandbox.mount_disk("n1/pools/local/d/other disk");
    let file = "n1/pools/local/d/other disk/precious";
    cluster.sandbox.write(file, "kept");
    cluster.run_line("purge db").ok();
    cluster.process("n1").unwrap().wait_to_print("cannot erase");
    assert_eq!(fs::read_to_string(cluster.sandbox.path(file)).unwrap(), "kept");
}

#[test]
fn a_person_is_shown_what_goes_and_asked_and_a_script_is_not() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    cluster.add("n1", &["--pool", "name=local,size=1GiB"]);
    for name in ["data", "spare", "third"] {
        cluster.run(&["volume", "create", name, "--pool", "local", "--size", "1MiB"]).ok();
    }
    cluster.apply(&quick("db", WRITER, "volumes = ['data']"));
    for (words, volume) in
        [(&["purge", "db"][..], "data"), (&["volume", "delete", "spare"], "spare")]
    {
        for (answer, code) in [("\r", 1), ("y\r", 0)] {
            let mut command = cluster.sandbox.command(&Terminal::WRAPPER);
            let mut terminal =
                Terminal::run(command.env("BERTH_CONFIG", &cluster.config).args(words), 24, 80);
            terminal.wait_to_show(&format!("This erases the volume {volume}"));
            terminal.wait_to_show("[y/N]");
            terminal.press(answer);
            assert_eq!(terminal.wait(), Some(code));
            cluster.run(&["volume", "show", volume]).exits(1 - code);
        }
    }
    cluster.run_line("volume delete third").ok();
}

#[test]
fn the_server_that_a_script_started_gets_the_stop_signal_and_its_time() {
    let cluster = BERTH.cluster(1);
    cluster.sandbox.write(
        "server.sh",
        "trap 'sleep 0.5; echo saved; exit' TERM; echo serving; while :; do sleep 0.1; done",
    );
    cluster.apply(&quick("db", "sh server.sh; echo never", ""));
    cluster.wait_for_log("db", "serving");
    cluster.run_line("stop db").ok();
    cluster.wait_for_log("db", "saved");
}

#[test]
fn an_agents_time_outs_are_those_of_its_meta_data_unless_the_file_gives_them() {
    let cluster = BERTH.cluster(1);
    on_machine(&cluster, "mkdir -p ocf/resource.d/test");
    cluster.sandbox.write(
        "ocf/resource.d/test/Slow",
        "#!/bin/sh\n[ $1 = meta-data ] && exec echo '<resource-agent><actions>
        <action name=\"stop\" timeout=\"120s\"/></actions></resource-agent>'
        echo $1 in $OCF_RESKEY_CRM_meta_timeout.",
    );
    on_machine(&cluster, "chmod +x ocf/resource.d/test/Slow");
    let root = cluster.sandbox.path("ocf");
    for (name, key, millis) in [("a", "", 120_000), ("b", "stop_timeout = '10s'", 10_000)] {
        cluster.apply(&format!(
            "[workload.{name}]\n{QUICK}\n[workload.{name}.resource.db]\nocf = 'test:Slow'
            ocf_root = {root:?}\n{key}"
        ));
        cluster.run(&["stop", name]).ok();
        let logs = || cluster.run(&["logs", name]).stdout;
        wait_until("its stop", logs, |logs| logs.contains(&format!("stop in {millis}.")));
    }
}
