use super::hierarchy::{CgroupVersion, Hierarchy};

const HYBRID: &str = "\
30 25 0:26 / /sys/fs/cgroup/unified rw shared:5 - cgroup2 cgroup2 rw
31 25 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset
32 25 0:28 / /sys/fs/cgroup/cpu,cpuacct rw shared:7 - cgroup cgroup rw,cpu,cpuacct
33 25 0:29 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory";
const UNIFIED: &str = "30 25 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate";

fn found(groups: &str, mounts: &str) -> Option<(CgroupVersion, Vec<String>)> {
    let own = Hierarchy::parse(groups, mounts)?;
    Some((own.version, own.directories().map(|path| path.display().to_string()).collect()))
}

#[test]
fn a_hybrid_machine_uses_the_hierarchies_that_have_the_controllers() {
    let own = found("4:cpuset:/x\n3:cpu,cpuacct:/a\n2:memory:/b:c\n0::/d", HYBRID).unwrap();
    assert_eq!(own.0, CgroupVersion::One);
    assert_eq!(own.1, ["/sys/fs/cgroup/memory/b:c", "/sys/fs/cgroup/cpu,cpuacct/a"]);
    assert_eq!(found("2:memory:/b\n0::/d", HYBRID), None);
}

#[test]
fn a_container_finds_its_group_at_the_top_of_what_is_mounted() {
    let mounts = HYBRID.replace(" / ", " /box ");
    let own = found("3:cpu,cpuacct:/box\n2:memory:/box/a", &mounts).unwrap();
    assert_eq!(own.1, ["/sys/fs/cgroup/memory/a", "/sys/fs/cgroup/cpu,cpuacct"]);
    assert_eq!(found("3:cpu,cpuacct:/other\n2:memory:/other", &mounts), None);
    assert_eq!(found("0::/../other", UNIFIED), None);
}

#[test]
fn a_node_that_has_moved_to_its_leaf_finds_the_same_group() {
    for groups in ["0::/system.slice/berth.service", "0::/system.slice/berth.service/berth-node"] {
        let own = vec!["/sys/fs/cgroup/system.slice/berth.service".to_owned()];
        assert_eq!(found(groups, UNIFIED), Some((CgroupVersion::Two, own)));
    }
}
