//! One fenced workload of each kind on a node. Whether any has restarted is judged from what they
//! write themselves, from the machine's processes and from the container engine.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use berth_tests::{Cluster, Docker, Pid, Witness, wait_for, wait_until};

use crate::{QUICK, quick};

pub const SECRET: &str = "correct-horse-battery";
/// Far longer than the test, which ends them itself.
const LIFE: Duration = Duration::from_secs(1800);
/// Each start makes up a word of its own, because a process has the same pid in every namespace.
const WRITER: &str = r#"read start < /proc/sys/kernel/random/uuid
    while echo "$start $BERTH_EPOCH $PASSWORD" >> "$BERTH_VOLUME_DATA/lines"; do sleep 0.5; done"#;

pub struct Tenants {
    /// It begins each workload's name, and is the volume's.
    prefix: String,
    process: Witness,
    container: Witness,
    /// The id, pid and start of the container and of any guard.
    in_engine: String,
    /// The script's commands add a line to it.
    trace: PathBuf,
    daemon: Pid,
    /// A file of the volume.
    lines: PathBuf,
}

impl Tenants {
    pub fn start(cluster: &Cluster, docker: &Docker, stage: &str, node: &str) -> Self {
        let (prefix, place) = (format!("{stage}-{node}"), format!("nodes = ['{node}']"));
        let witness = |kind| Witness::lasting(&cluster.sandbox, &format!("{prefix}-{kind}"), LIFE);
        let (process, container) = (witness("process"), witness("container"));
        let (Docker { image, network, .. }, mounts) = (docker, container.mounts());
        let volume = format!("volume create {prefix} --pool local --size 1MiB --node {node}");
        cluster.run_line(&format!("{volume} --source {prefix}")).ok();
        let variable = prefix.to_uppercase().replace('-', "_");
        let tables = [
            process.toml(&format!("{place}\n{QUICK}")),
            container.toml(&format!(
                "{place}\n{QUICK}\nimage = '{image}'\nnetwork = '{network}'\nmounts = [{mounts}]"
            )),
            format!(
                "[workload.{prefix}-script]\n{place}\n{QUICK}\n[workload.{prefix}-script.resource.daemon]
                start = ['sh', '-c', 'sleep 1800 & echo start $! >> {prefix}.trace']
                stop = ['sh', '-c', 'read _ pid < {prefix}.trace; kill $pid; echo stop >> {prefix}.trace']
                status = ['sh', '-c', 'read _ pid < {prefix}.trace; kill -0 $pid']\n"
            ),
            quick(
                &format!("{prefix}-writer"),
                &WRITER.replace("DATA", &variable),
                &format!("{place}\nsecrets.PASSWORD = 'password'\nvolumes = ['{prefix}']"),
            ),
        ];
        cluster.apply(&tables.concat());
        [&process, &container].iter().for_each(|it| assert_eq!(it.first_run().node, node));

        let trace = cluster.sandbox.path(&format!("{prefix}.trace"));
        let daemon = wait_for(
            "the script's daemon",
            || read(&trace),
            |text| Pid::from_raw(text.strip_prefix("start ")?.trim().parse().ok()?),
        );
        let lines = cluster.sandbox.path(&format!("{node}/pools/local/{prefix}/lines"));
        let in_engine = in_engine(docker, &prefix);
        Self { prefix, process, container, in_engine, trace, daemon, lines }
    }

    pub fn assert_undisturbed(&self, cluster: &Cluster, docker: &Docker) {
        let Self { prefix, daemon, .. } = self;
        let written = read(&self.lines).len();
        for witness in [&self.process, &self.container] {
            witness.watch_for(Duration::ZERO);
            let runs = witness.runs();
            assert_eq!(runs.len(), 1, "{} restarted: {runs:#?}", witness.name());
            let status = cluster.status();
            let listed = &status.workload(witness.name()).unwrap().instances;
            assert_eq!(Vec::from_iter(listed.iter().map(|it| it.epoch)), [Some(runs[0].epoch)]);
        }
        assert_eq!(in_engine(docker, prefix), self.in_engine);

        assert_eq!(read(&self.trace), format!("start {daemon}\n"), "{prefix}");
        assert!(cluster.sandbox.has_process(*daemon), "the daemon of {prefix} has ended");

        wait_until("the volume to grow", || read(&self.lines).len(), |&now| now > written);
        let text = read(&self.lines);
        let mut lines = Vec::from_iter(text.split_inclusive('\n').filter(|it| it.ends_with('\n')));
        lines.dedup();
        assert!(matches!(lines[..], [line] if line.contains(SECRET)), "{prefix}: {lines:?}");

        // An exec passes from the node's keeper to an init or a driver that another binary started.
        cluster.run_line(&format!("exec {prefix}-writer -- printenv PASSWORD")).ok().says(SECRET);
        cluster.run_line(&format!("exec {prefix}-container -- echo inside")).ok().says("inside");
    }

    pub fn delete(&self, cluster: &Cluster) {
        let Self { prefix, daemon, .. } = self;
        for kind in ["process", "container", "script", "writer"] {
            cluster.run(&["delete", &format!("{prefix}-{kind}")]).ok();
        }
        assert_eq!(read(&self.trace), format!("start {daemon}\nstop\n"));
        wait_until("its daemon to end", || cluster.sandbox.has_process(*daemon), |runs| !runs);
        cluster.wait_until_no_process_has(&format!("{prefix}-process.witness"));
    }
}

fn in_engine(docker: &Docker, prefix: &str) -> String {
    let mut names = docker.containers();
    names.retain(|name| name.contains(&format!(".{prefix}-container.")));
    names.sort();
    let format = "{{.Id}} {{.State.Pid}} {{.State.StartedAt}}";
    docker.run(&Vec::from_iter(
        ["inspect", "--format", format].into_iter().chain(names.iter().map(String::as_str)),
    ))
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default()
}
