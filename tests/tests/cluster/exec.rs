//! `berth exec`. The instance is on a worker that is no server, unless a test says otherwise.

use std::fs;

use berth_tests::{Cluster, Output, Process, Signal, Terminal, require_namespaces, wait_until};
use serde_json::{Value, json};

use crate::{BERTH, IDLE, NO_NAMESPACES, script};

const CONFIG: &str = "n1/admin.toml";

#[test]
fn a_command_has_its_own_streams_and_exit_code_on_a_server_and_on_a_worker() {
    let cluster = with_box("replicas = 2");
    let mut nodes = ["0", "1"].map(|slot| {
        let talk = "echo $BERTH_NODE; echo slot $BERTH_SLOT >&2; exit 7";
        let output = cluster.run(&["exec", "box", "--slot", slot, "--", "sh", "-c", talk]).exits(7);
        assert_eq!(output.stderr, format!("slot {slot}\n"));
        output.stdout
    });
    nodes.sort();
    assert_eq!(nodes, ["n1\n", "n2\n"]);
    sh(&cluster, "kill -USR1 $$").exits(128 + Signal::USR1.as_raw());

    let words = ["--json", "exec", "box", "--", "printf", "%s|", "a b", "$HOME", "--json"];
    let answer: Value = cluster.run(&words).ok().json();
    assert_eq!((&answer["code"], &answer["stdout"]), (&json!(0), &json!("a b|$HOME|--json|")));
}

#[test]
fn megabytes_of_binary_input_come_back_whole_and_their_end_is_passed_on() {
    let cluster = with_box("nodes = ['n2']");
    let bytes =
        Vec::from_iter((0..8_000_000u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8));
    cluster.sandbox.write("sent", &bytes);
    shell(&cluster, "cat sent | \"$0\" exec -i box -- cat > received").wait().ok();
    assert!(fs::read(cluster.sandbox.path("received")).unwrap() == bytes);

    let unread = shell(&cluster, "yes | \"$0\" exec -i box -- head -n 2").wait().ok();
    assert_eq!(unread.stdout, "y\ny\n");
    let unwanted = shell(&cluster, "\"$0\" exec box -- yes unwanted | head -n 1").wait().ok();
    assert_eq!(unwanted.text(), "unwanted\n");
    cluster.wait_until_no_process_has("yes unwanted");
    let at_a_terminal = shell(&cluster, "printf abc | \"$0\" exec box -it -- wc -c").wait().ok();
    assert_eq!(at_a_terminal.stdout, "abc3\r\n");
}

#[test]
fn a_command_runs_in_the_instances_namespaces_cgroup_and_environment() {
    require_namespaces();
    let look = "readlink /proc/self/ns/pid /proc/self/ns/mnt; cat /proc/self/cgroup; id; pwd
        env | sort; grep -E 'Sig(Ign|Blk)' /proc/self/status; ls /proc/self/fd";
    let cluster = two_nodes(&[]);
    let own = format!("({look}) > seen.part; mv seen.part seen; {IDLE}");
    cluster.apply(&script("box", &own, "nodes = ['n2']\nenv.MODE = 'a b'"));
    wait_until("its look", || cluster.sandbox.path("seen"), |file| file.exists());
    let seen = fs::read_to_string(cluster.sandbox.path("seen")).unwrap();
    assert_eq!(sh(&cluster, &format!("({look}); true")).ok().stdout, seen);
    assert!(seen.contains("MODE=a b"), "{seen}");
    assert!(!seen.contains(fs::read_link("/proc/self/ns/pid").unwrap().to_str().unwrap()));
}

#[test]
fn a_terminal_is_raw_follows_a_resize_takes_ctrl_c_and_is_restored() {
    let cluster = with_box("nodes = ['n2']");
    let program = "trap 'stty size' WINCH; trap 'exit 5' INT; echo $TERM $(stty size) > /dev/tty
        read name; echo hello $name; while :; do sleep 0.05; done";
    let mut command = cluster.sandbox.command(&Terminal::WRAPPER);
    command.env("BERTH_CONFIG", CONFIG).env("TERM", "vt100");
    let mut terminal =
        Terminal::run(command.args(["exec", "box", "--", "sh", "-c", program]), 31, 97);
    terminal.wait_to_show("vt100 31 97\r\n");
    assert!(terminal.is_raw());
    terminal.press("wordl\x7f\x7fld\r");
    terminal.wait_to_show("hello world\r\n");
    terminal.resize(50, 132);
    terminal.wait_to_show("50 132\r\n");
    terminal.press("\x03");
    assert_eq!(terminal.wait(), Some(5));
    assert!(!terminal.is_raw());
}

#[test]
fn what_cannot_be_run_is_refused_with_its_cause() {
    let cluster = with_box("nodes = ['n2']");
    let exec = |words: &[&str]| cluster.run(&[&["exec"], words].concat());
    exec(&["box", "--", "no-such-thing"]).exits(1).says("no such program: no-such-thing");
    exec(&["box", "--", "/dev/null"]).exits(1).says("cannot run /dev/null: Permission denied");
    exec(&["box", "--slot", "4", "--", "true"]).exits(1).says("no instance in slot 4");
    exec(&["other", "--", "true"]).exits(1).says("default/other");
    exec(&["box"]).exits(2);
    let long = "x".repeat(100_000);
    assert_eq!(exec(&["box", "--", "echo", &long]).ok().stdout.trim_end(), long);
    exec(&["box", "--", "echo", &long, &long, &long]).exits(1).says("at most 262144 bytes");
    cluster.run(&["stop", "box"]).ok();
    exec(&["box", "--", "true"]).exits(1).says("box is not running");
}

#[test]
fn a_command_runs_beside_the_resource_that_is_named_even_a_standby() {
    let cluster = two_nodes(&[]);
    cluster.apply(
        "[workload.box]
        nodes = ['n2', 'n1']
        resource.a = { command = ['sleep', '300'] }
        resource.b = { command = ['sleep', '300'], working_dir = '/usr' }
        resource.c = { command = ['sleep', '300'], standby = true }
        resource.tidy = { task = ['true'], schedule = '@yearly' }",
    );
    let look = "echo $BERTH_NODE $BERTH_RESOURCE $PWD";
    let beside = |id| cluster.run(&["exec", "box", "--resource", id, "--", "sh", "-c", look]);
    sh(&cluster, look).ok().says("n2 a ");
    assert_eq!(beside("b").ok().stdout, "n2 b /usr\n");
    beside("c").ok().says("n2 c ");
    for id in ["tidy", "d"] {
        beside(id).exits(1).says("its processes are a, b, c");
    }
}

#[test]
fn a_command_ends_with_its_client_its_node_and_its_instance() {
    ends_with_each(with_box("nodes = ['n2']"));
}

#[test]
#[ignore = "needs unshare, and the right to make a user namespace"]
fn without_namespaces_a_command_still_ends_with_each() {
    let cluster = two_nodes(&NO_NAMESPACES);
    cluster.apply(&script("box", IDLE, "nodes = ['n2']"));
    let ours = fs::read_link("/proc/self/ns/pid").unwrap();
    sh(&cluster, "readlink /proc/self/ns/pid").ok().says(ours.to_str().unwrap());
    ends_with_each(cluster);
}

#[test]
fn what_a_command_leaves_behind_does_not_hold_it_up_and_stays_with_the_instance() {
    let cluster = with_box("nodes = ['n2']");
    assert_eq!(sh(&cluster, "sleep 301 & echo left").ok().stdout, "left\n");
    let is_there = |all: &Vec<(_, String)>| all.iter().any(|(_, line)| line == "sleep 301 ");
    wait_until("it to run on", || cluster.sandbox.processes(), is_there);
    cluster.run(&["delete", "box"]).ok();
    assert!(!is_there(&cluster.sandbox.processes()));
}

#[test]
fn an_open_command_keeps_an_idle_workload_from_being_stopped() {
    let cluster = with_box("nodes = ['n2']\nidle_timeout = '6s'");
    let open =
        cluster.spawn(&["exec", "box", "--", "sh", "-c", "until [ -e go ]; do sleep 0.1; done"]);
    cluster.try_apply(&script("clock", IDLE, "idle_timeout = '9s'"), &[]).ok();
    cluster.wait_until("the other to be stopped", |status| status.running_on("clock").is_empty());
    cluster.sandbox.write("go", "");
    open.wait().ok();
    cluster.wait_until("it to be stopped", |status| status.running_on("box").is_empty());
}

#[test]
fn a_node_takes_only_so_many_commands_at_once() {
    let cluster = with_box("nodes = ['n2']");
    let mut open = Vec::from_iter((0..64).map(|_| waiting(&cluster, "echo ready; exec sleep 302")));
    sh(&cluster, "true").exits(1).says("already has 64 commands open");
    open.pop();
    wait_until("room", || sh(&cluster, "true"), |output| output.code == Some(0));
}

#[test]
fn a_frozen_keeper_fails_a_command_and_never_runs_it() {
    let cluster = with_box("nodes = ['n2']\non_disconnect = 'keep'");
    cluster.signal_keeper("n2", Signal::STOP);
    sh(&cluster, "touch ran").exits(1).says("did not answer");
    cluster.signal_keeper("n2", Signal::CONT);
    wait_until("the keeper", || sh(&cluster, "true"), |output| output.code == Some(0));
    assert!(!cluster.sandbox.path("ran").exists());
}

/// The command ignores a hang-up, has a child in another session, and reads no input.
fn ends_with_each(mut cluster: Cluster) {
    let stubborn = "trap '' HUP; setsid sleep 303 & echo ready; sleep 303";
    let flood = format!("mkfifo in; yes > in & exec \"$0\" exec box -- sh -c \"{stubborn}\" < in");
    let mut client = shell(&cluster, &flood);
    client.wait_to_print("ready");
    client.signal(Signal::KILL);
    cluster.wait_until_no_process_has("sleep 303");

    let client = waiting(&cluster, stubborn);
    cluster.kill("n2");
    cluster.start("n2");
    client.wait().exits(3).says("the connection to n2 broke");
    cluster.wait_until_no_process_has("sleep 303");

    wait_until("the node", || sh(&cluster, "true"), |output| output.code == Some(0));
    let client = waiting(&cluster, stubborn);
    cluster.run(&["stop", "box"]).ok();
    client.wait().exits(137).says("ended with its instance");
    cluster.wait_until_no_process_has("sleep 303");

    cluster.run(&["start", "box"]).ok();
    let client = waiting(&cluster, stubborn);
    cluster.signal_keeper("n2", Signal::KILL);
    client.wait().exits(137);
    cluster.wait_until_no_process_has("sleep 303");
}

fn two_nodes(wrapper: &[&'static str]) -> Cluster {
    let mut cluster = Cluster::new(BERTH.sandbox());
    cluster.wrapper = wrapper.to_vec();
    cluster.add("n1", &[]);
    cluster.add("n2", &["--role", "worker"]);
    cluster
}

fn with_box(settings: &str) -> Cluster {
    let cluster = two_nodes(&[]);
    cluster.apply(&script("box", IDLE, settings));
    cluster
}

fn sh(cluster: &Cluster, line: &str) -> Output {
    cluster.run(&["exec", "box", "--", "sh", "-c", line])
}

/// A command that has said that it is ready.
fn waiting(cluster: &Cluster, line: &str) -> Process {
    let mut client = cluster.spawn(&["exec", "box", "--", "sh", "-c", line]);
    client.wait_to_print("ready");
    client
}

/// A line of the user's own shell, in which `$0` is `berth`.
fn shell(cluster: &Cluster, line: &str) -> Process {
    let mut command = cluster.sandbox.command(&["sh", "-c", line]);
    cluster.sandbox.spawn("shell", command.env("BERTH_CONFIG", CONFIG))
}
