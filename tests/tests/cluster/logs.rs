//! `berth logs`.

use berth_tests::wait_until;

use crate::{BERTH, script};

#[test]
fn any_server_has_both_streams_of_every_node() {
    let cluster = BERTH.cluster(3);
    let talk = "echo out-$BERTH_NODE; echo err-$BERTH_NODE >&2; exec sleep 300";
    cluster.apply(&script("web", talk, "replicas = 3"));
    let names = cluster.names();
    let lines = names.iter().flat_map(|name| [format!("out-{name}"), format!("err-{name}")]);
    let lines: Vec<_> = lines.collect();
    lines.iter().for_each(|line| _ = cluster.wait_for_log("web", line));
    for name in &names {
        let address = cluster.address(name).to_string();
        let text = cluster.run(&["logs", "web", "--addr", &address]).ok().stdout;
        assert!(lines.iter().all(|line| text.matches(line).count() == 1), "{text}");
    }
}

#[test]
fn a_tail_is_the_last_lines_in_order() {
    let cluster = BERTH.cluster(1);
    cluster.apply(&script("count", "seq 5000; exec sleep 300", ""));
    assert_eq!(cluster.wait_for_log("count", "5000\n").lines().count(), 5000);
    let tail = cluster.run(&["logs", "count", "--tail", "3"]).ok().stdout;
    let last_words: Vec<_> = tail.lines().filter_map(|line| line.rsplit(' ').next()).collect();
    assert_eq!(last_words, ["4998", "4999", "5000"]);
}

#[test]
fn the_last_words_of_a_crashed_instance_are_kept() {
    let cluster = BERTH.cluster(1);
    let once = "mkdir ran || { echo restarted; exec sleep 300; }; printf dying; kill -KILL $$";
    cluster.try_apply(&script("db", once, ""), &["--detach"]).ok();
    let text = cluster.wait_for_log("db", "restarted");
    assert!(text.lines().next().unwrap().ends_with("dying"), "{text}");
}

#[test]
fn following_goes_on_to_a_later_instance_on_another_node() {
    let cluster = BERTH.cluster(3);
    let on =
        |node| script("db", "echo on-$BERTH_NODE; exec sleep 300", &format!("nodes = ['{node}']"));
    cluster.apply(&on("n2"));
    let mut follower = cluster.spawn(&["logs", "db", "-f"]);
    follower.wait_to_print("on-n2");
    cluster.apply(&on("n3"));
    follower.wait_to_print("on-n3");
    assert_eq!(follower.output().stdout.matches("on-n2").count(), 1);
}

#[test]
fn nothing_printed_while_the_node_was_down_is_lost() {
    let mut cluster = BERTH.cluster(1);
    let later = "until [ -e go ]; do sleep 0.05; done; seq 100000; touch said; exec sleep 300";
    cluster.apply(&script("db", later, ""));
    cluster.kill("n1");
    cluster.sandbox.write("go", "");
    wait_until("it to speak", || cluster.sandbox.path("said"), |file| file.exists());
    cluster.start("n1");
    assert_eq!(cluster.wait_for_log("db", "100000\n").lines().count(), 100_000);
}

#[test]
fn each_line_names_its_resource_and_a_health_check_prints_none() {
    let cluster = BERTH.cluster(1);
    cluster.apply(
        "[workload.site.resource]
        front.command = ['sh', '-c', 'echo first; exec sleep 300']
        front.health.command = ['echo', 'checked']
        proxy.command = ['sh', '-c', 'echo second; exec sleep 300']",
    );
    assert_eq!(cluster.wait_for_log("site", "second"), "n1/0 front | first\nn1/0 proxy | second\n");
    let own = cluster.run(&["logs", "site", "--resource", "proxy"]).ok().stdout;
    assert_eq!(own, "n1/0 proxy | second\n");
}

#[test]
fn the_log_of_a_revision_that_was_rolled_back_is_read_by_its_epoch() {
    let cluster = BERTH.cluster(1);
    cluster.apply(&script("db", "echo good; exec sleep 300", ""));
    cluster.try_apply(&script("db", "echo bad $BERTH_EPOCH; exit 3", ""), &[]).exits(1);
    cluster.wait_until("the old revision", |status| status.workloads[0].status == "up");
    let all = cluster.wait_for_log("db", "bad");
    let epoch = all.lines().find_map(|line| line.strip_prefix("n1/0 | bad ")).unwrap();
    let own = cluster.run(&["logs", "db", "--epoch", epoch]).ok().says("bad").stdout;
    assert!(own.lines().all(|line| line.ends_with(&format!("bad {epoch}"))), "{own}");
}
