//! The directories of volumes, from their making to their erasure.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use berth_tests::{Cluster, require_namespaces, wait_until};

use super::wait_until_clean;
use crate::{BERTH, EXAMPLES, IDLE, json, quick};

#[test]
fn a_volume_keeps_its_data_through_a_delete_grows_and_is_erased_by_a_purge() {
    let cluster = with_volume();
    let resource = "[workload.db.resource.disk]\nvolume = 'data'
        provision = ['sh', '-c', 'echo provisioned >> $BERTH_VOLUME_DATA/log']
        resize = ['sh', '-c', 'echo $BERTH_SIZE >> $BERTH_VOLUME_DATA/log']";
    let program = "echo started >> $BERTH_VOLUME_DATA/log; exec sleep 300";
    let log = || fs::read_to_string(cluster.sandbox.path("pool/d/log")).unwrap_or_default();
    cluster.apply(&quick("db", program, &format!("volumes = ['data']\n{resource}")));
    wait_until("its start", log, |log| log == "provisioned\nstarted\n");
    cluster.run(&["resize", "db", "2MiB"]).ok();
    cluster.run(&["resize", "db", "2GiB"]).exits(1).says("short of");
    cluster.run(&["volume", "resize", "data", "1MiB"]).exits(1).says("cannot shrink");
    assert_eq!(json(&cluster, &["volume", "resize", "data", "3MiB"])["size_bytes"], 3 << 20);
    assert_eq!(json(&cluster, &["pool", "list"])["items"][0]["used_bytes"], 3 << 20);

    cluster.run(&["delete", "db"]).ok();
    cluster.apply(&quick("db", program, "volumes = ['data']"));
    wait_until("its start", log, |log| log == "provisioned\nstarted\n2097152\nstarted\n");
    cluster.sandbox.write("outside", "");
    symlink(cluster.sandbox.path(""), cluster.sandbox.path("pool/d/link")).unwrap();
    cluster.run(&["purge", "db"]).ok();
    wait_until(
        "its erasure",
        || fs::read_dir(cluster.sandbox.path("pool")).unwrap().count(),
        // The pool's mark stays.
        |&left| left == 1,
    );
    assert!(cluster.sandbox.path("outside").exists());
}

#[test]
fn a_process_mounts_its_volume_and_a_path_that_escapes_it_is_refused() {
    require_namespaces();
    let cluster = with_volume();
    let at = cluster.sandbox.path("at");
    let file = |subpath: &str, read_only: bool| {
        let mount = format!(
            "{{ volume = 'data', subpath = '{subpath}', path = {at:?}, read_only = {read_only} }}"
        );
        let program = "echo $BERTH_EPOCH > at/note || echo refused; exec sleep 300";
        quick("db", program, &format!("volumes = ['data']\nmounts = [{mount}]"))
    };
    cluster.apply(&file("a/b", false));
    wait_until("its note", || cluster.sandbox.path("pool/d/a/b/note"), |note| note.exists());
    assert!(!at.join("note").exists());
    cluster.apply(&file("a/b", true));
    cluster.wait_for_log("db", "refused");

    let epoch = cluster.status().workloads[0].instances[0].epoch;
    symlink("../..", cluster.sandbox.path("pool/d/out")).unwrap();
    cluster.try_apply(&file("out/new", false), &[]).exits(1).says("leads out of its volume");
    cluster.try_apply(&file("a/../..", false), &[]).exits(2).says("must stay within its volume");
    let escapes =
        ["volume", "create", "other", "--pool", "local", "--size", "1MiB", "--source", "../x"];
    cluster.run(&escapes).says("the name of one directory in the pool");
    assert!(!cluster.sandbox.path("new").exists());
    assert_eq!(cluster.status().workloads[0].instances[0].epoch, epoch);
    cluster.run(&["delete", "db"]).ok();
    wait_until_clean(&cluster, "n1");
}

#[test]
fn a_shared_pool_that_is_not_mounted_is_not_made_and_a_volume_that_goes_is_missed() {
    let cluster = BERTH.cluster(1);
    let path = cluster.sandbox.path("nfs");
    cluster.run(&["pool", "set", "nfs", "--size", "1GiB", "--path", path.to_str().unwrap()]).ok();
    cluster.run(&["volume", "create", "data", "--pool", "nfs", "--size", "1MiB"]).ok();
    let file = quick("db", IDLE, "volumes = ['data']\nresource.disk.volume = 'data'");
    cluster.try_apply(&file, &[]).exits(1).says("is missing on this node");
    assert!(!path.exists());
    fs::create_dir(&path).unwrap();
    cluster.wait_until("the next try", |status| status.running_on("db") == ["n1"]);
    fs::rename(&path, cluster.sandbox.path("unmounted")).unwrap();
    cluster.wait_for_status("db", "cannot find");
}

#[test]
#[ignore = "needs rsync"]
fn the_rsync_example_carries_a_volume_to_the_node_that_takes_over() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    // Both nodes are this machine, and what stands in for ssh sees no more than the sync does. So the
    // pools lie outside the nodes' directories.
    for node in ["n1", "n2"] {
        fs::create_dir(cluster.sandbox.path(&format!("{node}-pool"))).unwrap();
        cluster.add(node, &["--pool", &format!("name=local,size=1GiB,path={node}-pool")]);
    }
    cluster.sandbox.write("rsh", "#!/bin/sh\nshift; exec \"$@\"");
    fs::set_permissions(cluster.sandbox.path("rsh"), fs::Permissions::from_mode(0o755)).unwrap();
    let volume =
        ["volume", "create", "notes", "--pool", "local", "--size", "1MiB", "--source", "n"];
    cluster.run(&[&volume[..], &["--node", "n1,n2"]].concat()).ok();
    let file = format!("{EXAMPLES}/rsync/notes.toml");
    cluster.run(&["apply", &file, "--var", "rsh=./rsh", "--var", "schedule=* * * * * *"]).ok();
    let visits = |node| fs::read_to_string(cluster.sandbox.path(&format!("{node}-pool/n/visits")));
    wait_until("a copy", || visits("n2").unwrap_or_default(), |copy| copy == "n1\n");
    cluster.run(&["switch", "notes"]).ok();
    wait_until("a copy back", || visits("n1").unwrap_or_default(), |copy| copy == "n1\nn2\n");
}

fn with_volume() -> Cluster {
    let mut cluster = Cluster::new(BERTH.sandbox());
    fs::create_dir(cluster.sandbox.path("pool")).unwrap();
    cluster.add("n1", &["--pool", "name=local,size=1GiB,path=pool"]);
    cluster
        .run(&["volume", "create", "data", "--pool", "local", "--size", "1MiB", "--source", "d"])
        .ok();
    cluster
}
