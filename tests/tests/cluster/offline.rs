//! The commands that need no cluster, and the manners of all of them.

use std::fs;
use std::process::Command;

use berth_tests::output_of;
use serde_json::Value;

use crate::{BERTH, script};

#[test]
fn validate_names_the_workloads_of_good_files_and_the_place_of_a_mistake() {
    let sandbox = BERTH.sandbox();
    sandbox.write("a b.toml", script("db", "true", "") + &script("web", "${var.run}", ""));
    sandbox.write("bad.toml", "[workload.db]\ncomand = ['true']\n");
    let good = ["validate", "a b.toml", "--var", "run=true"];
    sandbox.run(&good).ok().says("a b.toml is valid: db, web");
    let json: Value = sandbox.run(&[&good[..], &["--json"]].concat()).ok().json();
    assert_eq!(json["files"][0]["workloads"][1], "web");
    sandbox.run(&[&good[..], &["bad.toml"]].concat()).exits(2).says("bad.toml:2:1").says("command");
}

#[test]
fn the_schema_that_is_printed_describes_workloads() {
    let schema: Value = BERTH.sandbox().run(&["schema"]).ok().json();
    assert!(schema["$schema"].is_string() && schema["properties"]["workload"].is_object());
}

#[test]
fn bash_completes_a_command_with_the_script_that_is_printed() {
    let sandbox = BERTH.sandbox();
    sandbox.write("script", sandbox.run(&["completions", "bash"]).ok().stdout);
    let ask = "source ./script; COMP_WORDS=(berth node undr); COMP_CWORD=2
        _berth berth undr node; echo ${COMPREPLY[*]}";
    let mut bash = Command::new("bash");
    assert_eq!(output_of(bash.args(["-c", ask]).current_dir(sandbox.path(""))), "undrain\n");
}

#[test]
fn each_command_has_a_manual_page_but_for_those_that_only_a_node_runs() {
    let sandbox = BERTH.sandbox();
    sandbox.run(&["man", "pages/man1"]).ok();
    let page = |name| fs::read_to_string(sandbox.path("pages/man1").join(name));
    assert!(page("berth-node-run.1").unwrap().contains(r"\-\-listen"));
    assert!(page("berth-keeper.1").is_err());
}

#[test]
fn a_slip_in_a_command_or_a_flag_gets_the_nearest_spelling() {
    let sandbox = BERTH.sandbox();
    sandbox.run(&["stauts"]).exits(2).says("'status'");
    sandbox.run(&["apply", "--detatch"]).exits(2).says("'--detach'");
}

#[test]
fn a_closed_pipe_is_no_error() {
    let sandbox = BERTH.sandbox();
    for words in [&["schema"][..], &["completions", "zsh"], &["--help"]] {
        let (_, closed) = std::io::pipe().unwrap();
        let output = sandbox.command(&[]).args(words).stdout(closed).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}
