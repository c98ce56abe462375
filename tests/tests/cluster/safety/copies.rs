//! What is done to a node's directory starts no second copy.

use berth_tests::{Cluster, wait_until};

use super::{on_machine, restart_after};
use crate::{BERTH, QUICK, quick};

/// It prints `twice` if it finds another copy, which would hold the lock.
const ALONE: &str = "exec 9> lock; flock -n 9 || echo twice; echo started; exec sleep 300";

fn wait_for_starts(cluster: &Cluster, starts: usize) {
    let logs = || cluster.run_line("logs db").stdout;
    wait_until("its starts", logs, |logs| logs.matches("started").count() == starts);
    assert!(!logs().contains("twice"));
}

#[test]
fn a_node_does_not_start_under_another_nodes_id() {
    let mut cluster = BERTH.cluster(3);
    // A file that level 1 wrote has no checksum.
    restart_after(&mut cluster, "n2", "sed -i '/^# checksum/d; s/^id = 2$/id = 3/' n2/member.toml");
    cluster.wait_for_end("n2").exits(1).says("member.toml is damaged");
}

#[test]
fn the_keeper_of_a_directory_that_was_moved_ends_before_another_begins() {
    let mut cluster = BERTH.cluster(1);
    cluster.apply(&quick("db", ALONE, ""));
    wait_for_starts(&cluster, 1);
    restart_after(&mut cluster, "n1", "cp -a n1 copy; rm -r n1; mv copy n1");
    wait_for_starts(&cluster, 2);
}

#[test]
#[ignore = "needs /etc/machine-id"]
fn a_directory_from_another_machine_does_not_start_until_the_operator_says_so() {
    let mut cluster = BERTH.cluster(1);
    restart_after(&mut cluster, "n1", "test -s n1/machine; echo other > n1/machine");
    cluster.wait_for_end("n1").exits(2).says("has come from a machine with another");
    on_machine(&cluster, "rm n1/machine");
    cluster.start("n1");
    cluster.wait_until_healthy();
}

#[test]
fn a_keeper_whose_files_were_removed_is_found_again_and_restarts_nothing() {
    let mut cluster = BERTH.cluster(1);
    cluster.apply(&quick("db", ALONE, ""));
    let keeper = cluster.keeper("n1");
    restart_after(&mut cluster, "n1", "rm n1/keeper.*");
    assert_eq!(cluster.keeper("n1"), keeper);
    cluster.wait_until("its exec", |_| cluster.run_line("exec db -- true").code == Some(0));
    wait_for_starts(&cluster, 1);
}

#[test]
fn a_script_with_a_secret_file_is_stopped_and_started_after_the_memory_is_emptied() {
    let mut cluster = BERTH.cluster(1);
    cluster.set_secret("key", "sesame").ok();
    cluster.apply(&format!(
        "[workload.db]\n{QUICK}\nfiles = [{{ path = 'key', secret = 'key' }}]
        [workload.db.resource.daemon]\nstart = ['echo', 'started']\nstop = ['true']"
    ));
    cluster.kill_everything("n1");
    on_machine(&cluster, "rm -r \"$(cat n1/instances/*/memory)\"");
    cluster.start("n1");
    wait_for_starts(&cluster, 2);
}

#[test]
fn a_damaged_record_blocks_and_says_what_to_check() {
    let mut cluster = BERTH.cluster(1);
    cluster.apply(&format!(
        "[workload.db]\n{QUICK}\n[workload.db.resource.daemon]
        start = ['sh', '-c', 'echo start >> calls']\nstop = ['sh', '-c', 'echo stop >> calls']"
    ));
    cluster.kill_everything("n1");
    on_machine(&cluster, "truncate -s 0 n1/held/*-0");
    cluster.start("n1");
    cluster.process("n1").unwrap().wait_to_print("is stopped, and then remove");
    assert_eq!(on_machine(&cluster, "cat calls; rm n1/held/*"), "start\n");
    wait_until(
        "a new start",
        || on_machine(&cluster, "cat calls"),
        |calls| calls == "start\nstart\n",
    );
}
