//! Keeps strangers from the private ports of a node's containers. The engine forwards a port before
//! the machine's own firewall sees it, so these rules are in the `mangle` table, which comes earlier
//! still. They stay while the node is down, as the containers do.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::net::IpAddr;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use anyhow::{Context, ensure};
use berth_base::overlay::INTERFACE;
use berth_core::format::digest;
use berth_core::model::Epoch;

/// A port of the node, and whether it is for UDP.
pub(crate) type PrivatePort = (u16, bool);

pub(crate) struct Firewall {
    /// The chain that picks out the ports. They lead to the chain of this name with `-FROM`.
    chain: String,
    is_ipv6: bool,
    pub ports: BTreeMap<Epoch, Vec<PrivatePort>>,
    /// This is `None` until the cluster has told them, and the last run's rules stay until then.
    pub members: Option<BTreeSet<IpAddr>>,
    /// The interfaces that containers' own packets come from.
    pub bridges: Vec<String>,
    /// What the two chains listed after they were last written.
    written: Option<[Vec<u8>; 2]>,
}

impl Firewall {
    pub fn of(node_dir: &Path) -> Self {
        let dir = node_dir.canonicalize().unwrap_or_else(|_| node_dir.to_owned());
        let chain = format!("BERTH-{:08x}", digest(&dir.to_string_lossy()) as u32);
        let (ports, members, bridges, written) = Default::default();
        Self { chain, is_ipv6: false, ports, members, bridges, written }
    }

    pub fn for_family_of(self, ip: IpAddr) -> Self {
        Self { is_ipv6: ip.is_ipv6(), ..self }
    }

    /// Writes both chains at once, so no port is open in between.
    pub fn write(&mut self) -> anyhow::Result<()> {
        let (chain, from) = (&self.chain, self.sources());
        let mut rules = format!("*mangle\n:{chain} - [0:0]\n");
        if self.members.is_some() || self.list(&from)?.is_none() {
            rules += &format!(":{from} - [0:0]\n");
            let is_plain = |name: &&str| name.bytes().all(|b| b.is_ascii_graphic() && b != b'"');
            let bridges = self.bridges.iter().map(String::as_str).filter(is_plain);
            for interface in ["lo", INTERFACE].into_iter().chain(bridges) {
                rules += &format!("-A {from} -i {interface} -j RETURN\n");
            }
            for ip in self.members.iter().flatten().filter(|ip| ip.is_ipv6() == self.is_ipv6) {
                rules += &format!("-A {from} -s {ip} -j RETURN\n");
            }
            rules += &format!("-A {from} -j DROP\n");
        }
        for &(port, udp) in self.ports.values().flatten() {
            let protocol = if udp { "udp" } else { "tcp" };
            rules += &format!(
                "-A {chain} -p {protocol} --dport {port} -m addrtype --dst-type LOCAL -j {from}\n"
            );
        }
        if !self.is_hooked()? {
            rules += &format!("-I PREROUTING -j {chain}\n");
        }
        self.restore(&(rules + "COMMIT\n"))?;
        self.written = self.listings()?;
        Ok(())
    }

    /// Writes the rules again if they are gone or changed, as after the reload of a firewall.
    pub fn mend(&mut self) -> anyhow::Result<()> {
        let is_whole =
            self.written.is_some() && self.is_hooked()? && self.listings()? == self.written;
        if is_whole { Ok(()) } else { self.write() }
    }

    /// Removes the rules of both families. A machine without iptables has none.
    pub fn remove(&mut self) -> anyhow::Result<()> {
        let (chain, from, own) = (self.chain.clone(), self.sources(), self.is_ipv6);
        self.written = None;
        let removed = [false, true].into_iter().try_for_each(|is_ipv6| {
            self.is_ipv6 = is_ipv6;
            if !matches!(self.list(&chain), Ok(Some(_))) {
                return Ok(());
            }
            let unhook = if self.is_hooked()? { format!("-D PREROUTING -j {chain}\n") } else { String::new() };
            self.restore(&format!("*mangle\n{unhook}:{chain} - [0:0]\n:{from} - [0:0]\n-X {chain}\n-X {from}\nCOMMIT\n"))
        });
        self.is_ipv6 = own;
        removed
    }

    fn sources(&self) -> String {
        format!("{}-FROM", self.chain)
    }

    fn is_hooked(&self) -> anyhow::Result<bool> {
        Ok(self.run(&["-C", "PREROUTING", "-j", &self.chain])?.status.success())
    }

    fn listings(&self) -> anyhow::Result<Option<[Vec<u8>; 2]>> {
        Ok(self.list(&self.chain)?.zip(self.list(&self.sources())?).map(Into::into))
    }

    /// Returns `None` if there is no such chain.
    fn list(&self, chain: &str) -> anyhow::Result<Option<Vec<u8>>> {
        let listed = self.run(&["-S", chain])?;
        Ok(listed.status.success().then_some(listed.stdout))
    }

    fn program(&self) -> &'static str {
        if self.is_ipv6 { "ip6tables" } else { "iptables" }
    }

    fn run(&self, words: &[&str]) -> anyhow::Result<Output> {
        let output =
            Command::new(self.program()).args(["--wait", "5", "-t", "mangle"]).args(words).output();
        output.with_context(|| format!("cannot run {}", self.program()))
    }

    fn restore(&self, rules: &str) -> anyhow::Result<()> {
        let program = format!("{}-restore", self.program());
        let mut command = Command::new(&program);
        command.args(["--wait", "5", "--noflush"]).stdin(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
        let sent = child.stdin.take().expect("it is a pipe").write_all(rules.as_bytes());
        let ended = child.wait_with_output()?;
        ensure!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr).trim());
        Ok(sent?)
    }
}
