//! A workload's `files` on its node, and what is checked there before it starts.

use std::fs;
use std::path::Path;

use berth_tests::{Cluster, require_namespaces, wait_until};

use crate::{BERTH, IDLE, NO_NAMESPACES, script};

#[test]
fn a_changed_file_rolls_out_and_the_old_copy_is_removed() {
    let cluster = BERTH.cluster(1);
    let with = |text: &str| {
        format!(
            "[workload.app]
            command = ['./run']
            files = [
                {{ path = 'run', mode = '0700', content = \"#!/bin/sh\\ncat conf/a; {IDLE}\" }},
                {{ path = 'conf/a', content = \"{text}\\n\" }},
            ]"
        )
    };
    cluster.apply(&with("first"));
    cluster.wait_for_log("app", "first");
    let own = sh(&cluster, "test $PWD = $BERTH_FILES && printf $PWD");
    assert!(Path::new(&own).join("run").exists());
    cluster.apply(&with("second"));
    cluster.wait_for_log("app", "second");
    wait_until("the old copy to go", || Path::new(&own), |old| !old.exists());
}

#[test]
#[ignore = "needs root, to be another user"]
fn a_file_has_its_mode_and_owner_whatever_the_nodes_umask() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    cluster.wrapper = vec!["sh", "-c", "umask 077; exec \"$0\" \"$@\""];
    cluster.add("n1", &[]);
    let mounted = cluster.sandbox.path("etc/app/key");
    let keys = format!(
        "user = '54321'
        files = [
            {{ path = 'conf/own', content = 'one ', mode = '0440', owner = '54321:54322' }},
            {{ path = {mounted:?}, content = 'two', mode = '0400', owner = '54321' }},
            {{ path = 'roots', content = 'hush', mode = '0600', owner = '0:0' }},
        ]"
    );
    cluster.apply(&script("app", IDLE, &keys));
    let seen = sh(&cluster, &format!("stat -c '%a %u:%g' conf/own {mounted:?} roots"));
    assert_eq!(seen, "440 54321:54322\n400 54321:54321\n600 0:0\n");
    assert_eq!(sh(&cluster, &format!("cat $BERTH_FILES/conf/own {mounted:?}")), "one two");
}

#[test]
#[ignore = "needs root, to be another user"]
fn another_user_reaches_its_files_and_nothing_private_of_the_node() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    cluster.wrapper = vec!["sh", "-c", "umask 022; exec \"$0\" \"$@\""];
    cluster.add("n1", &[]);
    let keys = "user = '54321'\nfiles = [{ path = 'a', content = 'text' }]";
    cluster.apply(&script("app", &format!("cat $BERTH_FILES/a; echo; {IDLE}"), keys));
    cluster.wait_for_log("app", "text");
    let names = fs::read_dir(cluster.sandbox.path("n1")).unwrap();
    let names =
        Vec::from_iter(names.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    let readable = "do if test -r $it; then echo $it; fi; done";
    let seen = sh(&cluster, &format!("cd ../../..; for it in {}; {readable}", names.join(" ")));
    assert_eq!(seen, "instances\n");
}

#[test]
#[ignore = "needs unshare, and the right to make a user namespace"]
fn a_node_with_no_namespaces_takes_a_relative_path_and_refuses_an_absolute_one() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    cluster.wrapper = NO_NAMESPACES.to_vec();
    cluster.add("n1", &[]);
    let with = |name, path: &Path| {
        script(name, IDLE, &format!("files = [{{ path = {path:?}, content = 'text' }}]"))
    };
    cluster.apply(&with("app", Path::new("a")));
    assert_eq!(sh(&cluster, "cat a"), "text");
    let absolute = cluster.sandbox.path("a");
    cluster.try_apply(&with("other", &absolute), &[]).exits(1).says("no mount namespaces");
    assert!(!absolute.exists());
}

#[test]
fn two_workloads_each_see_their_own_file_at_one_absolute_path() {
    require_namespaces();
    let cluster = BERTH.cluster(2);
    let [new, old] = ["new", "old"].map(|name| cluster.sandbox.path(name));
    cluster.sandbox.write("old", "the machine's");
    let with = |name, node| {
        let file = |path| format!("{{ path = {path:?}, content = '{name} ' }}");
        script(name, IDLE, &format!("nodes = ['{node}']\nfiles = [{}, {}]", file(&new), file(&old)))
    };
    let read = |name| {
        cluster
            .run(&["exec", name, "--", "cat", new.to_str().unwrap(), old.to_str().unwrap()])
            .ok()
            .stdout
    };
    cluster.apply(&with("first", "n1"));
    cluster.apply(&with("second", "n2"));
    assert_eq!([read("first"), read("second")], ["first first ", "second second "]);

    cluster.run(&["delete", "first"]).ok();
    wait_until_nothing_is_prepared(&cluster, "n1");
    assert_eq!(read("second"), "second second ");
    cluster.run(&["delete", "second"]).ok();
    wait_until_nothing_is_prepared(&cluster, "n2");
    assert!(!new.exists());
    assert_eq!(fs::read_to_string(old).unwrap(), "the machine's");
}

#[test]
fn a_node_that_returns_removes_the_files_of_what_has_ended_and_keeps_the_rest() {
    require_namespaces();
    let mut cluster = BERTH.cluster(1);
    cluster.add("n2", &["--role", "worker"]);
    let keys = "nodes = ['n2', 'n1']\nfiles = [{ path = 'a', content = 'text' }]";
    cluster.apply(&script("app", IDLE, keys));
    cluster.kill("n2");
    cluster.start("n2");
    cluster.apply(&script("later", IDLE, "nodes = ['n2']"));
    assert_eq!(sh(&cluster, "echo $BERTH_NODE $(cat a)"), "n2 text\n");
    cluster.run(&["delete", "later"]).ok();

    cluster.crash("n2");
    cluster.wait_until("a failover", |status| status.running_on("app") == ["n1"]);
    cluster.start("n2");
    wait_until_nothing_is_prepared(&cluster, "n2");
}

#[test]
fn a_revision_that_lacks_a_program_user_or_directory_leaves_the_running_one_untouched() {
    let cluster = BERTH.cluster(1);
    cluster.apply(&script("app", IDLE, ""));
    let before = cluster.status().workloads[0].instances[0].epoch.unwrap();
    for (file, cause) in [
        ("[workload.app]\ncommand = ['no-such-thing']".into(), "no such program: no-such-thing"),
        (script("app", IDLE, "user = 'no-such-one'"), "no such user: no-such-one"),
        (script("app", IDLE, "working_dir = '/no/such'"), "no such working_dir: /no/such"),
    ] {
        cluster.try_apply(&file, &[]).exits(1).says(cause);
        assert_eq!(sh(&cluster, "printf $BERTH_EPOCH"), before.to_string());
    }
}

#[track_caller]
fn sh(cluster: &Cluster, line: &str) -> String {
    cluster.run(&["exec", "app", "--", "sh", "-c", line]).ok().stdout
}

#[track_caller]
fn wait_until_nothing_is_prepared(cluster: &Cluster, node: &str) {
    let left = || fs::read_dir(cluster.sandbox.path(node).join("instances")).unwrap().count();
    wait_until("its files to go", left, |&left| left == 0);
}
