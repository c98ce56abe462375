//! What the command line adds to a workload file: its variables, and the sources of its `files`.

use std::fs;

use crate::{BERTH, script};

#[test]
fn a_variable_reaches_the_instance_as_it_was_given() {
    let cluster = BERTH.cluster(1);
    let more = "replicas = '${var.count}'\nenv.WORD = '${var.word}'";
    let text = script("web", r#"printf '<%s>\n' "${WORD}"; exec sleep 300"#, more);
    let word = "a=\"b' $(c) ${var.count}";
    cluster.try_apply(&text, &["--var", "count=2", "--var", &format!("word={word}")]).ok();
    cluster.wait_for_log("web", &format!("<{word}>"));
    assert_eq!(cluster.status().running_on("web").len(), 2);
}

#[test]
fn every_command_that_reads_a_file_refuses_a_variable_that_is_missing_or_unused() {
    let sandbox = BERTH.sandbox();
    sandbox.write("web.toml", "[workload.web]\ncommand = ['sleep', '${var.time}']\n");
    for command in [&["apply"][..], &["plan"], &["reserve"], &["dev"], &["explain", "--file"]] {
        let run = |flags: &[&str]| sandbox.run(&[command, &["web.toml"], flags].concat()).exits(2);
        run(&[]).says("web.toml:2:22").says("--var time=VALUE");
        run(&["--var", "time=1", "--var", "tmie=2"]).says("--var tmie is not used");
        run(&["--var", "time"]).says("KEY=VALUE");
    }
}

#[test]
fn a_source_beside_the_file_is_uploaded_whole_and_a_change_to_it_rolls_out() {
    let cluster = BERTH.cluster(1);
    let files = "files = [{ path = 'data', source = 'blob', mode = '0640' }]";
    let show = "echo $(stat -c %a data) $(od -An -tx1 data); exec sleep 300";
    fs::create_dir(cluster.sandbox.path("deploy")).unwrap();
    cluster.sandbox.write("deploy/db.toml", script("db", show, files));
    cluster.sandbox.write("deploy/blob", b"\xff\0\r\n");
    cluster.run(&["apply", "deploy/db.toml"]).ok();
    cluster.wait_for_log("db", "640 ff 00 0d 0a");
    cluster.run(&["plan", "deploy/db.toml"]).ok().says("unchanged");

    cluster.sandbox.write("deploy/blob", "hush");
    let plan = cluster.run(&["plan", "deploy/db.toml"]).ok().says("~ files.data").text();
    assert!(!plan.contains("hush"), "{plan}");
    cluster.run(&["apply", "deploy/db.toml"]).ok();
    cluster.wait_for_log("db", "640 68 75 73 68");
}
