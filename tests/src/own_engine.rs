//! A Docker engine of the test's own, on one host of its network. It listens at `HOST.sock` in the
//! sandbox.

use std::fs;
use std::process::Command;

use rustix::process::Signal;

use crate::cluster::Cluster;
use crate::process::Process;
use crate::waiting::wait_until;

/// It is stopped, with its containers, when it is dropped.
pub struct OwnEngine {
    process: Option<Process>,
    cgroup: String,
}

impl OwnEngine {
    /// It has busybox's commands, and nothing else.
    pub const IMAGE: &str = "berth-test-busybox";

    pub fn start(cluster: &Cluster, host: &str) -> Self {
        let sandbox = &cluster.sandbox;
        let path = |ending: &str| sandbox.path(&format!("{host}.{ending}")).display().to_string();
        let cgroup = format!("berth-test-{}-{host}", std::process::id());
        sandbox.write(&format!("{host}.json"), "{}");
        // With a /run of its own, it starts its own containerd and leaves no mount behind.
        let line = format!(
            "mount -t tmpfs run /run && exec dockerd --config-file {} --data-root {} \
             --host unix://{} --storage-driver vfs --cgroup-parent /{cgroup} \
             --exec-opt native.cgroupdriver=cgroupfs",
            path("json"),
            path("data"),
            path("sock")
        );
        let mut command = cluster.network().command(Some(host), "unshare");
        command.args(["--mount", "sh", "-c", &line]).current_dir(sandbox.path(""));
        let engine = Self { process: Some(sandbox.spawn("dockerd", &mut command)), cgroup };
        let answers = || {
            Command::new("docker")
                .args(["-H", &format!("unix://{}", path("sock")), "version"])
                .output()
                .unwrap()
        };
        wait_until("the engine", answers, |output| output.status.success());
        crate::docker::import(path("image").as_ref(), Self::IMAGE, &path("sock"));
        engine
    }
}

impl Drop for OwnEngine {
    fn drop(&mut self) {
        if let Some(mut process) = self.process.take_if(Process::is_running) {
            process.signal(Signal::TERM);
            process.wait();
        }
        // Under cgroups v1, each controller has a hierarchy of its own.
        let controllers = fs::read_dir("/sys/fs/cgroup")
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        controllers
            .chain(["/sys/fs/cgroup".into()])
            .for_each(|root| _ = fs::remove_dir(root.join(&self.cgroup)));
    }
}
