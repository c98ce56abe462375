//! Nodes started with `berth node run`, and the faults that a test can cause in them.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Seek, Write};
use std::net::SocketAddr;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use crate::network::Network;
use crate::process::{Output, Process};
use crate::sandbox::{Berth, Sandbox};
use crate::status::Status;
use crate::waiting::{wait_for, wait_until};

/// The same on every machine, so that what fits does not depend on it.
const CAPACITY: [(&str, &str); 2] = [("--cpu", "4"), ("--memory", "4GiB")];

const AGENTS: &str = "/run/resource-agents";

pub struct Cluster {
    nodes: BTreeMap<String, Member>,
    /// The client configuration, in the sandbox.
    pub config: String,
    pub sandbox: Sandbox,
    /// Words to put before `berth` when a node is started.
    pub wrapper: Vec<&'static str>,
    /// After the sandbox, so that it is dropped once nothing runs in it.
    network: Option<Network>,
}

struct Member {
    address: SocketAddr,
    flags: Vec<String>,
    process: Option<Process>,
}

impl Cluster {
    /// With no nodes yet.
    pub fn new(sandbox: Sandbox) -> Self {
        Self {
            nodes: BTreeMap::new(),
            config: String::new(),
            sandbox,
            wrapper: Vec::new(),
            network: None,
        }
    }

    /// Each node will be a host of a new [`Network`], and have `NAME.agents` in the sandbox as the
    /// directory in which OCF agents keep their state.
    pub fn networked(sandbox: Sandbox) -> Self {
        Self { network: Some(Network::new()), ..Self::new(sandbox) }
    }

    pub fn network(&self) -> &Network {
        self.network.as_ref().expect("the cluster is networked")
    }

    /// Starts a node and waits until it is ready. The first founds the cluster. Its directory in
    /// the sandbox has its name.
    #[track_caller]
    pub fn add(&mut self, name: &str, flags: &[&str]) {
        let entry = if self.nodes.is_empty() {
            self.config = format!("{name}/admin.toml");
            vec!["--init".to_owned()]
        } else {
            vec!["--join".to_owned(), self.join_token()]
        };
        self.enlist(name, flags);
        self.launch(name, &entry);
        self.wait_until("the new node", |status| status.node_is(name, "ready"));
    }

    /// Gives a node an address and its flags, and does not start it.
    pub fn enlist(&mut self, name: &str, flags: &[&str]) {
        let capacity = CAPACITY.iter().filter(|(flag, _)| !flags.contains(flag));
        let capacity = capacity.flat_map(|&(flag, amount)| [flag, amount]);
        let flags = flags.iter().copied().chain(capacity).map(String::from).collect();
        let own = self.network.as_mut().map(|network| (network.add(name), 7400).into());
        let member = Member {
            address: own.unwrap_or_else(|| self.sandbox.free_address()),
            flags,
            process: None,
        };
        self.nodes.insert(name.to_owned(), member);
    }

    /// Starts a stopped node again on its directory, and does not wait.
    pub fn start(&mut self, name: &str) {
        self.launch(name, &[]);
    }

    /// SIGKILLs the node's own process, and leaves its keeper.
    pub fn kill(&mut self, name: &str) {
        self.stop(name, Signal::KILL);
    }

    pub fn stop(&mut self, name: &str, signal: Signal) -> Output {
        self.signal(name, signal);
        self.member(name).process.take().unwrap().wait()
    }

    /// Kills the node and its keeper, and so all that runs there.
    pub fn crash(&mut self, name: &str) {
        self.kill(name);
        self.signal_keeper(name, Signal::KILL);
    }

    /// As `crash`, and the keeper's drivers have no time to stop anything.
    pub fn kill_everything(&mut self, name: &str) {
        self.kill(name);
        self.signal_keeper(name, Signal::STOP);
        for child in self.children_of_keeper(name) {
            kill_process(child, Signal::KILL).ok();
        }
        self.signal_keeper(name, Signal::KILL);
    }

    /// Kills all that is left of the node, and erases its directory.
    pub fn destroy(&mut self, name: &str) {
        let keeper = fs::read_to_string(self.sandbox.path(name).join("keeper.pid"));
        drop(self.nodes.remove(name));
        let is_keeper =
            |pid: &Pid| keeper.as_ref().is_ok_and(|text| text.trim() == pid.to_string());
        for (pid, _) in self.sandbox.processes().into_iter().filter(|(pid, _)| is_keeper(pid)) {
            kill_process(pid, Signal::KILL).ok();
        }
        let erase = || fs::remove_dir_all(self.sandbox.path(name));
        wait_until("its directory to go", erase, Result::is_ok);
    }

    /// Waits for a node that ends by itself.
    pub fn wait_for_end(&mut self, name: &str) -> Output {
        self.member(name).process.take().unwrap().wait()
    }

    /// Starts a node on a directory that is already a member's, and uses its `admin.toml`.
    pub fn take_over(&mut self, name: &str, address: SocketAddr) {
        let flags =
            CAPACITY.iter().flat_map(|&(flag, amount)| [flag.into(), amount.into()]).collect();
        self.nodes.insert(name.to_owned(), Member { address, flags, process: None });
        self.config = format!("{name}/admin.toml");
        self.start(name);
    }

    /// Starts a stopped node again with a new join token, and if it is on loopback, a new port.
    pub fn rejoin(&mut self, name: &str) {
        if self.network.is_none() {
            self.member(name).address = self.sandbox.free_address();
        }
        self.launch(name, &["--join".to_owned(), self.join_token()]);
    }

    #[track_caller]
    pub fn set_secret(&self, name: &str, value: &str) -> Output {
        let mut input = tempfile::tempfile().unwrap();
        input.write_all(value.as_bytes()).and_then(|()| input.rewind()).unwrap();
        let words = ["--config", &self.config, "secret", "set", name];
        self.sandbox.finish(self.client().args(words).stdin(input))
    }

    pub fn children_of_keeper(&self, name: &str) -> Vec<Pid> {
        let keeper = self.keeper(name);
        let children =
            fs::read_to_string(format!("/proc/{keeper}/task/{keeper}/children")).unwrap();
        children.split(' ').filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
    }

    pub fn signal(&mut self, name: &str, signal: Signal) {
        self.process(name).expect("the node is running").signal(signal);
    }

    /// The node's own process, unless the test has stopped it.
    pub fn process(&mut self, name: &str) -> Option<&mut Process> {
        self.member(name).process.as_mut()
    }

    pub fn signal_keeper(&self, name: &str, signal: Signal) {
        self.sandbox.signal(self.keeper(name), signal);
    }

    pub fn keeper(&self, name: &str) -> Pid {
        let read = || fs::read_to_string(self.sandbox.path(name).join("keeper.pid"));
        wait_for("a keeper", read, |text| Pid::from_raw(text.as_ref().ok()?.trim().parse().ok()?))
    }

    pub fn names(&self) -> Vec<String> {
        self.nodes.keys().cloned().collect()
    }

    pub fn address(&self, name: &str) -> SocketAddr {
        self.nodes[name].address
    }

    pub fn join_token(&self) -> String {
        self.run(&["token", "create"]).ok().stdout.trim().to_owned()
    }

    /// The administrator's API token.
    pub fn admin_token(&self) -> String {
        token_in(&fs::read_to_string(self.sandbox.path(&self.config)).unwrap())
    }

    /// Runs a client command as the administrator.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Output {
        self.sandbox.finish(self.client().args(["--config", &self.config]).args(arguments))
    }

    /// The same, with the words in one line.
    #[track_caller]
    pub fn run_line(&self, line: &str) -> Output {
        self.run(&Vec::from_iter(line.split(' ')))
    }

    /// As `run`, for a command that does not end by itself.
    pub fn spawn(&self, arguments: &[&str]) -> Process {
        let mut command = self.client();
        self.sandbox.spawn(arguments[0], command.env("BERTH_CONFIG", &self.config).args(arguments))
    }

    /// Applies this text as `workloads.toml`, and waits for it to run.
    #[track_caller]
    pub fn apply(&self, text: &str) {
        self.try_apply(text, &[]).ok();
    }

    #[track_caller]
    pub fn try_apply(&self, text: &str, flags: &[&str]) -> Output {
        self.sandbox.write("workloads.toml", text);
        self.run(&[&["apply", "workloads.toml"], flags].concat())
    }

    /// The first answer, for there is none during an election.
    #[track_caller]
    pub fn status(&self) -> Status {
        self.wait_until("a status", |_| true)
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, holds: impl Fn(&Status) -> bool) -> Status {
        let answer = |output: &Output| (output.code == Some(0)).then(|| output.json());
        wait_for(what, || self.run(&["status", "--json"]), |output| answer(output).filter(&holds))
    }

    /// Every node is ready, and as many vote as make a difference.
    #[track_caller]
    pub fn wait_until_healthy(&self) -> Status {
        self.wait_until("a healthy cluster", |status| {
            let with_role = |role| {
                status.nodes.iter().filter(|node| node.raft_role.as_deref() == Some(role)).count()
            };
            self.nodes.keys().all(|name| status.node_is(name, "ready"))
                && (with_role("learner") < 2 || with_role("voter") == 5)
                && (with_role("voter") % 2 == 1 || with_role("learner") == 0)
        })
    }

    /// Waits until `berth logs` has this text, and returns all that it printed.
    #[track_caller]
    pub fn wait_for_log(&self, workload: &str, text: &str) -> String {
        let found = |output: &Output| output.stdout.contains(text).then(|| output.stdout.clone());
        wait_for(&format!("{text:?} in the logs"), || self.run(&["logs", workload]), found)
    }

    /// Waits until `berth status WORKLOAD` has this text.
    #[track_caller]
    pub fn wait_for_status(&self, workload: &str, text: &str) {
        wait_until(text, || self.run(&["status", workload]), |output| output.stdout.contains(text));
    }

    #[track_caller]
    pub fn wait_until_no_process_has(&self, text: &str) {
        let left = || self.sandbox.processes_with(text);
        wait_until(&format!("{text:?} to end"), left, Vec::is_empty);
    }

    /// `berth node run`, for a node that this harness does not manage.
    pub fn node_command(&self, dir: &str, name: &str, address: SocketAddr) -> Command {
        let host = self.network.iter().flat_map(|network| network.wrapper(Some(name)));
        let mut wrapper = Vec::from_iter(host);
        if self.network.is_some() {
            let mount = format!(
                "mkdir -p {name}.agents {AGENTS} && mount --bind {name}.agents {AGENTS} \
                && exec \"$@\""
            );
            wrapper.extend(["unshare", "--mount", "sh", "-c", &mount, "-"].map(String::from));
        }
        let words = wrapper.iter().map(String::as_str).chain(self.wrapper.iter().copied());
        let mut command = self.sandbox.command(&Vec::from_iter(words));
        command.args(["node", "run", "--dir", dir, "--name", name]);
        command.arg("--listen").arg(address.to_string());
        command
    }

    /// `berth`, on the clients' host.
    pub fn client(&self) -> Command {
        let wrapper =
            self.network.as_ref().map(|network| network.wrapper(None)).unwrap_or_default();
        self.sandbox.command(&Vec::from_iter(wrapper.iter().map(String::as_str)))
    }

    fn launch(&mut self, name: &str, entry: &[String]) {
        let mut command = self.node_command(name, name, self.address(name));
        let process = self.sandbox.spawn(name, command.args(&self.nodes[name].flags).args(entry));
        assert!(self.member(name).process.replace(process).is_none(), "{name} was running");
    }

    fn member(&mut self, name: &str) -> &mut Member {
        self.nodes.get_mut(name).unwrap_or_else(|| panic!("there is no node {name}"))
    }
}

/// Of a client configuration.
pub fn token_in(config: &str) -> String {
    config.parse::<toml::Table>().unwrap()["token"].as_str().unwrap().to_owned()
}

impl Berth {
    /// Nodes `n1`, `n2` and so on, with every role, once all are ready.
    pub fn cluster(self, nodes: usize) -> Cluster {
        let mut cluster = Cluster::new(self.sandbox());
        (1..=nodes).for_each(|number| cluster.add(&format!("n{number}"), &[]));
        cluster.wait_until_healthy();
        cluster
    }
}
