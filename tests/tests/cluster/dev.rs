//! The first five minutes of a new user.

use berth_tests::{Output, Pid, Signal, Status, require_namespaces, wait_for, wait_until};

use crate::dashboard::Dashboard;
use crate::{BERTH, EXAMPLES};

#[test]
fn dev_runs_the_example_moves_it_as_it_suggests_and_leaves_nothing() {
    require_namespaces();
    let sandbox = BERTH.sandbox();
    let example = format!("{EXAMPLES}/hello.toml");
    let mut dev = sandbox.spawn("dev", sandbox.command(&[]).args(["dev", &example]));
    let suggested = wait_for("a node to kill", || dev.output(), suggested_kill);

    let status: Status = sandbox.run(&["status", "--json"]).ok().json();
    assert_eq!(status.nodes.iter().filter(|node| node.status == "ready").count(), 3);
    let [old] = &status.running_on("hello")[..] else { panic!("{status:#?}") };
    sandbox.run(&["status"]).ok().says("hello").says(old);
    let printed = dev.output().stdout;
    let url = printed.lines().find_map(|line| line.trim().strip_prefix("dashboard: ")).unwrap();
    assert!(Dashboard::at(url).ask("GET /view/map").body.contains(">hello<"));

    sandbox.signal(suggested, Signal::KILL);
    let moved = |output: &Output| {
        output.code == Some(0)
            && matches!(&output.json::<Status>().running_on("hello")[..], [new] if new != old)
    };
    wait_until("the example to move", || sandbox.run(&["status", "--json"]), moved);

    dev.signal(Signal::INT);
    dev.wait().ok();
    assert_eq!(sandbox.processes(), []);
    assert_eq!(sandbox.path(".local/state/berth/servers").read_dir().unwrap().count(), 0);
    assert_ne!(sandbox.run(&["status"]).code, Some(0));
}

fn suggested_kill(output: &Output) -> Option<Pid> {
    let text = output.text();
    let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    let command = whole_lines.filter_map(|line| line.trim().strip_prefix("kill ")).next()?;
    command
        .split(' ')
        .filter(|word| !word.starts_with('-'))
        .find_map(|word| Pid::from_raw(word.parse().ok()?))
}

#[test]
fn dev_outlives_a_logout_under_nohup_and_suggests_no_command_for_the_context_in_use() {
    let sandbox = BERTH.sandbox();
    let mut command = sandbox.command(&["nohup"]);
    command.args(["dev", "--nodes", "1"]).env("BERTH_CONTEXT", "production");
    let mut dev = sandbox.spawn("dev", &mut command);
    dev.wait_to_print("Ctrl-C stops everything");
    dev.output().says("apply FILE --config ");
    let status = procfs::process::Process::new(dev.pid().as_raw_pid()).unwrap().status().unwrap();
    assert_eq!(status.sigign & 1, 1, "SIGHUP is no longer ignored");
    dev.signal(Signal::INT);
    dev.wait().ok();
}
