//! An instance's cgroup and user.

use std::fs;
use std::path::PathBuf;

use berth_tests::{Cluster, Pid, wait_for, wait_until};

use crate::{BERTH, IDLE, script};

/// It takes 100 MiB at once, and gives them back.
const HOG: &str = "dd if=/dev/zero of=/dev/null bs=100M count=1";

#[test]
#[ignore = "needs root, for cgroups"]
fn a_process_over_its_memory_limit_is_killed_and_status_says_why() {
    let cluster = BERTH.cluster(1);
    let file = script("itself", &format!("exec {HOG}"), "memory = '32MiB'")
        + &script("child", &format!("{HOG}; exit $?"), "memory = '32MiB'")
        + &script("killed", "kill -KILL $$", "memory = '32MiB'")
        + &script("unlimited", &format!("{HOG} && echo survived; exec sleep 300"), "");
    cluster.try_apply(&file, &["--detach"]).ok();
    let over = "going over its memory limit";
    for (name, end) in [("itself", over), ("child", over), ("killed", "signal 9")] {
        cluster.wait_for_status(name, end);
    }
    cluster.wait_for_log("unlimited", "survived");
}

#[test]
#[ignore = "needs root, for cgroups"]
fn limits_change_with_no_restart_and_go_with_their_instance() {
    let cluster = BERTH.cluster(1);
    let with = |limits| script("db", IDLE, limits);
    let hog = || cluster.run(&["exec", "db", "--", "sh", "-c", HOG]).code;
    cluster.apply(&with("cpu = '500m'\nmemory = '32MiB'"));
    let pid = only(&cluster, "sleep 300 ");
    assert_eq!((quota(pid), hog()), (Some(50_000), Some(137)));

    for (limits, expected) in [
        ("cpu = 2\nmemory = '256MiB'", (Some(200_000), Some(0))),
        ("cpu = '750m'\nmemory = '48MiB'", (Some(75_000), Some(137))),
        ("", (None, Some(0))),
    ] {
        cluster.apply(&with(limits));
        wait_until("the new limits", || (quota(pid), hog()), |seen| *seen == expected);
        assert_eq!(only(&cluster, "sleep 300 "), pid);
    }
    let groups = [group(pid, "cpu"), group(pid, "memory")];
    assert!(groups.iter().all(|group| group.exists()));
    cluster.run(&["delete", "db"]).ok();
    wait_until("them to go", || &groups, |groups| !groups.iter().any(|group| group.exists()));
}

#[test]
#[ignore = "needs root, for cgroups"]
fn the_resources_of_an_instance_share_one_cgroup_and_no_other_does() {
    let cluster = BERTH.cluster(1);
    cluster.apply(
        "[workload]
        site.resource = { a.command = ['sleep', '301'], b.command = ['sleep', '302'] }
        other.command = ['sleep', '303']",
    );
    let [a, b, other] =
        [301, 302, 303].map(|it| group(only(&cluster, &format!("sleep {it} ")), "memory"));
    assert_eq!(a, b);
    assert_ne!(a, other);
}

#[test]
#[ignore = "needs root, for cgroups"]
fn the_cgroups_of_a_node_are_made_again_if_they_were_removed_while_empty() {
    let cluster = BERTH.cluster(1);
    let file = script("db", IDLE, "cpu = '500m'");
    cluster.apply(&file);
    let group = group(only(&cluster, "sleep 300 "), "cpu");
    cluster.run(&["delete", "db"]).ok();
    let home = group.parent().unwrap();
    assert!(home.file_name().unwrap().to_string_lossy().starts_with("berth"), "{home:?}");
    wait_until("the node's group to be empty", || fs::remove_dir(home), Result::is_ok);
    cluster.apply(&file);
    assert_eq!(quota(only(&cluster, "sleep 300 ")), Some(50_000));
}

#[test]
#[ignore = "needs root, to be another user"]
fn a_process_its_check_and_an_exec_run_as_its_user_in_its_directory() {
    let cluster = BERTH.cluster(1);
    let look = "echo $(id -u) $(id -G) $USER $PWD > /dev/stdout";
    let place = cluster.sandbox.path("place");
    fs::create_dir(&place).unwrap();
    let keys = "user = '54321:54322'\nworking_dir = 'place'
        health.command = ['sh', '-c', 'test $(id -u) = 54321']";
    cluster.apply(&script("app", &format!("{look}; exec sleep 300"), keys));
    let expected = format!("54321 54322 54321 {}\n", place.display());
    cluster.wait_for_log("app", &expected);
    assert_eq!(cluster.run(&["exec", "app", "--", "sh", "-c", look]).ok().stdout, expected);
}

/// The one process with this command line.
fn only(cluster: &Cluster, line: &str) -> Pid {
    let matching =
        || Vec::from_iter(cluster.sandbox.processes().into_iter().filter(|it| it.1 == line));
    wait_for(line, matching, |found| (found.len() == 1).then(|| found[0].0))
}

/// Under v1 or v2, where they are usually mounted.
fn group(pid: Pid, controller: &str) -> PathBuf {
    let text = fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap();
    let of = |controller: &str| {
        let mut groups = text.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'));
        let (_, path) = groups.find(|(listed, _)| listed.split(',').any(|it| it == controller))?;
        Some(PathBuf::from(format!("/sys/fs/cgroup/{controller}{path}")))
    };
    of(controller).or_else(|| of("")).unwrap()
}

/// Microseconds in each 100 ms.
fn quota(pid: Pid) -> Option<u64> {
    let read = |file| fs::read_to_string(group(pid, "cpu").join(file));
    let text = read("cpu.cfs_quota_us").or_else(|_| read("cpu.max")).unwrap();
    text.split_whitespace().next()?.parse().ok()
}
