//! What an image declares is honoured, with default settings.

use std::fs;

use berth_tests::{Signal, wait_until};

use super::Yard;
use crate::{IDLE, ask, quick, workload};

/// Notes each start in the image's `VOLUME`, and prints all the starts that are noted there.
const COUNTS: &str = "printf x >> /data/starts; echo starts=$(cat /data/starts). $(cat /data/seed)
    trap exit TERM; while :; do sleep 0.1; done";

fn table(yard: &Yard, lines: &[&str], name: &str, script: &str, more: &str) -> String {
    let (image, network) = (yard.docker.image_with(lines), &yard.docker.network);
    quick(name, script, &format!("image = '{image}'\nnetwork = '{network}'\n{more}"))
}

fn crash(yard: &Yard, name: &str) {
    let pid = workload(&yard.cluster, name)["instances"][0]["pid"].to_string();
    berth_tests::output_of(std::process::Command::new("kill").args(["-9", &pid]));
}

#[test]
#[ignore = "needs root and Docker"]
fn a_single_instance_keeps_its_images_data_and_stays_with_it_until_it_is_purged() {
    let mut yard = Yard::with(2, &[]);
    let file = table(&yard, &["VOLUME /data", "USER app"], "db", COUNTS, "");
    let applied = yard.cluster.try_apply(&file, &[]).ok();
    yard.cluster.wait_for_log("db", "starts=x. fresh");
    crash(&yard, "db");
    yard.cluster.wait_for_log("db", "starts=xx.");
    let node = yard
        .cluster
        .wait_until("db", |it| it.running_on("db").len() == 1)
        .running_on("db")
        .remove(0);
    applied.says(&format!("so it stays on {node}"));

    // The node's process does not take what it has read of the image along.
    yard.cluster.stop(&node, Signal::TERM);
    yard.cluster.start(&node);
    yard.cluster.wait_until_healthy();
    let cluster = &yard.cluster;
    cluster.run_line("restart db").ok();
    cluster.run_line("delete db").ok();
    cluster.run(&["node", "drain", &node]).ok();
    cluster.try_apply(&file, &[]).exits(1).says("is the only one with the volume db-image");
    cluster.run(&["node", "undrain", &node]).ok();
    cluster.apply(&file);
    cluster.wait_for_log("db", "starts=xxxx.");
    cluster.run_line("volume delete db-image").exits(1).says("attached");
    assert_eq!(crate::ask(cluster, "volume show db-image")["attachments"][0]["node"], *node);

    cluster.run_line("purge db").ok();
    let pool = cluster.sandbox.path(&node).join("pools/local");
    wait_until("the data to go", || fs::read_dir(&pool).unwrap().count(), |&entries| entries == 1);
    yard.wait_until_nothing_is_left();
}

#[test]
#[ignore = "needs root and Docker"]
fn each_replica_keeps_its_own_data_and_scratch_has_no_volume() {
    let yard = Yard::with(1, &[]);
    let cluster = &yard.cluster;
    cluster.apply(&table(&yard, &["VOLUME /data"], "cache", COUNTS, "scratch = ['/data']"));
    assert_eq!(ask(cluster, "volume list")["items"], serde_json::json!([]));
    cluster.apply(&table(&yard, &["VOLUME /data"], "pair", COUNTS, "replicas = 2"));
    cluster.run_line("restart pair").ok();
    for slot in ["0", "1"] {
        cluster
            .run(&["exec", "pair", "--slot", slot, "--", "grep", "-x", "xx", "/data/starts"])
            .ok();
    }
}

#[test]
#[ignore = "needs root and Docker"]
fn writes_reach_a_volume_that_is_mounted_above_the_images_or_nowhere() {
    let yard = Yard::new(1);
    let cluster = &yard.cluster;
    for name in ["above", "loose"] {
        cluster
            .run(&["volume", "create", name, "--pool", "local", "--size", "1MiB", "--source", name])
            .ok();
    }
    let script = "echo a > /var/lib/db/row; echo b > $BERTH_VOLUME_LOOSE/row; exec sleep 300";
    let keys = "volumes = ['above', 'loose']\nmounts = [{ volume = 'above', path = '/var' }]";
    cluster.apply(&table(&yard, &["VOLUME /var/lib/db"], "db", script, keys));
    for (file, text) in [("above/lib/db/row", "a\n"), ("loose/row", "b\n")] {
        let read = || fs::read_to_string(cluster.sandbox.path("n1/pools/local").join(file)).ok();
        wait_until(file, read, |found| found.as_deref() == Some(text));
    }
}

#[test]
#[ignore = "needs root and Docker"]
fn an_images_stop_signal_and_health_check_are_the_defaults() {
    let yard = Yard::with(1, &[]);
    let cluster = &yard.cluster;
    let script = "trap 'echo got INT; exit' INT; trap 'echo got TERM; exit' TERM
        sleep 0.5; touch /tmp/well; while :; do sleep 0.1; done";
    let lines = ["STOPSIGNAL SIGINT", "HEALTHCHECK --interval=100ms CMD test -e /tmp/well"];
    for (name, keys, signal) in [("a", "", "INT"), ("b", "stop_signal = 'TERM'", "TERM")] {
        cluster.apply(&table(&yard, &lines, name, script, keys));
        cluster.run(&["exec", name, "--", "rm", "/tmp/well"]).ok();
        cluster.wait_for_log(name, &format!("got {signal}"));
    }
    let never = ["HEALTHCHECK CMD false"];
    cluster
        .try_apply(
            &table(&yard, &never, "c", IDLE, "start_timeout = '2s'\nstop_timeout = '0s'"),
            &[],
        )
        .exits(1);
    cluster.apply(&table(&yard, &never, "d", IDLE, "image_health = false"));
}

#[test]
#[ignore = "needs root and Docker"]
fn what_is_made_for_a_container_is_its_images_users_and_follows_a_later_user() {
    let yard = Yard::new(1);
    let cluster = &yard.cluster;
    cluster.run_line("volume create rows --pool local --size 1MiB").ok();
    cluster.set_secret("key", "sesame").ok();
    let script =
        "cat /run/key >> /rows/seen && touch $BERTH_FILES/own && echo $(id -u) $(cat /rows/seen).
        exec sleep 300";
    let keys =
        "volumes = ['rows']\nmounts = [{ volume = 'rows', path = '/rows' }]\nstop_timeout = '0s'
        files = [{ path = '/run/key', secret = 'key' }, { path = 'conf', content = '' }]";
    let users = [("user = 'root'", 0), ("", 70), ("user = 4321", 4321)];
    for (starts, (user, id)) in (1..).zip(users) {
        cluster.apply(&table(&yard, &["USER app"], "db", script, &format!("{keys}\n{user}")));
        cluster.wait_for_log("db", &format!("{id} {}.", "sesame".repeat(starts)));
    }
}

#[test]
#[ignore = "needs root and Docker"]
fn root_does_not_write_through_a_link_that_a_container_has_put_among_its_files() {
    let mut yard = Yard::with(1, &[]);
    let outside = yard.cluster.sandbox.path("outside");
    fs::create_dir(&outside).unwrap();
    let script = format!(
        "cd $BERTH_FILES; echo start $(cat conf/app); rm -r conf; ln -s {} conf; echo linked; exec sleep 300",
        outside.display()
    );
    yard.cluster.apply(&yard.container(
        "box",
        &script,
        "files = [{ path = 'conf/app', content = 'text' }]",
    ));
    yard.cluster.wait_for_log("box", "linked");
    // A node that has lost its memo of an epoch prepares that again before a restart in place.
    yard.cluster.kill("n1");
    for epoch in fs::read_dir(yard.cluster.sandbox.path("n1/instances")).unwrap() {
        fs::remove_file(epoch.unwrap().path().join("declared")).unwrap();
    }
    yard.cluster.start("n1");
    yard.cluster.wait_until_healthy();
    crash(&yard, "box");
    let logs = || yard.cluster.run_line("logs box").stdout;
    wait_until("a second start", logs, |logs| logs.matches("start").count() == 2);
    assert_eq!(
        (logs().matches("start text").count(), fs::read_dir(&outside).unwrap().count()),
        (2, 0)
    );
}

#[test]
#[ignore = "needs root and Docker"]
fn a_subpath_that_is_swapped_for_a_link_during_a_start_leads_nowhere_else() {
    let yard = Yard::new(1);
    let (cluster, sandbox) = (&yard.cluster, &yard.cluster.sandbox);
    cluster.run_line("volume create site --pool local --size 1MiB --source site").ok();
    for (directory, text) in
        [("outside", "the machine's"), ("n1/pools/local/site/public", "its own")]
    {
        fs::create_dir_all(sandbox.path(directory)).unwrap();
        sandbox.write(&format!("{directory}/file"), text);
    }
    let (public, outside) = (sandbox.path("n1/pools/local/site/public"), sandbox.path("outside"));
    yard.docker.before_request("\"/www\"", move || {
        fs::rename(&public, public.with_extension("old")).unwrap();
        std::os::unix::fs::symlink(outside, public).unwrap();
    });
    let keys =
        "volumes = ['site']\nmounts = [{ volume = 'site', subpath = 'public', path = '/www' }]";
    cluster.apply(&yard.container("web", "echo read $(cat /www/file).; exec sleep 300", keys));
    assert!(sandbox.path("n1/pools/local/site/public").is_symlink());
    assert_eq!(cluster.wait_for_log("web", "read"), "n1/0 | read its own.\n");
    let container = yard.docker.containers().remove(0);
    assert!(yard.docker.run(&["cp", &format!("{container}:/www/file"), "-"]).contains("its own"));
    cluster.run_line("stop web").ok();
    assert!(!fs::read_to_string("/proc/self/mounts").unwrap().contains(&container));
}

#[test]
#[ignore = "needs root and Docker"]
fn the_server_that_a_containers_script_started_gets_the_stop_signal_and_its_time() {
    let yard = Yard::new(1);
    let server =
        "trap 'sleep 0.5; echo saved; exit' TERM INT; echo serving; while :; do sleep 0.1; done";
    let files = format!("files = [{{ path = '/server.sh', content = {server:?} }}]");
    for (name, rest, signal) in [("a", "", "TERM"), ("b", "| cat", "TERM"), ("c", "", "INT")] {
        let keys = format!("{files}\nstop_signal = '{signal}'");
        yard.cluster.apply(&yard.container(
            name,
            &format!("sh /server.sh {rest}; echo never"),
            &keys,
        ));
        yard.cluster.wait_for_log(name, "serving");
        yard.cluster.run(&["stop", name]).ok();
        assert!(!yard.cluster.wait_for_log(name, "saved").contains("never"));
    }
}

#[test]
#[ignore = "needs root and Docker"]
fn a_volume_changes_hands_only_once_its_earlier_user_has_stopped() {
    let yard = Yard::new(1);
    let cluster = &yard.cluster;
    cluster.run_line("volume create rows --pool local --size 1MiB").ok();
    let script = "trap 'echo $(id -u) >> /rows/last; exit' TERM; echo $(id -u) >> /rows/last
        echo rows $(cat /rows/last).; while :; do sleep 0.1; done";
    let keys = "volumes = ['rows']\nmounts = [{ volume = 'rows', path = '/rows' }]";
    for (user, rows) in [(70, "rows 70."), (80, "rows 70 70 80.")] {
        cluster.apply(&yard.container("db", script, &format!("{keys}\nuser = {user}")));
        cluster.wait_for_log("db", rows);
    }
}

#[test]
#[ignore = "needs root and Docker"]
fn a_change_of_user_that_fails_half_way_is_undone_with_its_rollout() {
    let yard = Yard::new(1);
    let cluster = &yard.cluster;
    cluster.run_line("volume create rows --pool local --size 1MiB --source rows").ok();
    let keys =
        "volumes = ['rows']\nmounts = [{ volume = 'rows', path = '/rows' }]\nstop_timeout = '0s'";
    let file = |user| yard.container("db", IDLE, &format!("{keys}\nuser = '{user}:{user}'"));
    cluster.apply(&file(70));
    let on_machine = |script| {
        let mut shell = std::process::Command::new("sh");
        berth_tests::output_of(
            shell.args(["-ec", script]).current_dir(cluster.sandbox.path("n1/pools/local/rows")),
        )
    };
    // Root's directories nest too deeply to be walked, and they lie among files in no fixed order.
    on_machine(
        "touch $(seq 100); chown 70:70 *; chgrp 99 1; for it in a b c; do mkdir -p $it/$(yes x | head -300 | tr '\\n' /); done",
    );
    cluster.try_apply(&file(80), &[]).exits(1).says("nest too deeply");
    on_machine("rm -r a b c");
    cluster.run_line("clear db").ok();
    cluster.apply(&file(70));
    let owners = || on_machine("stat -c %u:%g . * | sort -u");
    wait_until("the owners to be back", owners, |owners| owners == "70:70\n70:99\n");
}
