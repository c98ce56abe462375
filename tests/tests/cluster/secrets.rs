//! A secret reaches its workload, and nothing else.

use std::process::Command;

use berth_tests::Cluster;

use crate::{BERTH, quick};

pub const VALUE: &str = "correct-horse-battery";

/// Prints the secret's length, which it has as a variable and as a file, if the two are equal.
pub const READER: &str = r#"[ "$PASSWORD" = "$(cat "$BERTH_FILES/key")" ] && echo "length ${#PASSWORD}."; exec sleep 300"#;
pub const GIVEN: &str =
    "secrets.PASSWORD = 'password'\nfiles = [{ path = 'key', secret = 'password' }]";

/// In no file of the sandbox, which has the data directories and all that was printed, and in no
/// process's arguments.
#[track_caller]
pub fn assert_nowhere(cluster: &Cluster) {
    let mut grep = Command::new("grep");
    let found =
        grep.args(["-rlaF", "-D", "skip", VALUE]).arg(cluster.sandbox.path("")).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&found.stdout), "");
    assert_eq!(cluster.sandbox.processes_with(VALUE), []);
}

#[test]
fn a_secret_reaches_its_workload_and_no_directory_snapshot_or_log() {
    let mut cluster = BERTH.cluster(2);
    cluster.add("n3", &["--role", "worker"]);
    let file = quick("db", READER, &format!("nodes = ['n3']\n{GIVEN}"));
    cluster.try_apply(&file, &[]).exits(1).says("berth secret set");
    cluster.set_secret("password", "").exits(2).says("empty");
    cluster.set_secret("password", &"x".repeat(65_537)).exits(2).says("65536");
    cluster.set_secret("password", &format!("{VALUE}\n")).ok().says("version 1");
    cluster.apply(&file);
    cluster.wait_for_log("db", "length 21.");
    cluster.run(&["secret", "rotate-key"]).ok();
    cluster.set_secret("password", &format!("{VALUE}-2")).ok().says("earlier version: db");
    cluster.run(&["restart", "db"]).ok();
    cluster.wait_for_log("db", "length 23.");
    cluster.run(&["secret", "delete", "password"]).exits(1).says("in use by db");
    for words in ["snapshot save backup", "status db --json", "audit", "events", "secret list"] {
        cluster.run_line(words).ok();
    }
    assert_nowhere(&cluster);
    cluster.run(&["delete", "db"]).ok();
    cluster.run(&["secret", "delete", "password"]).ok();
}
