//! A node's own chains in the machine's firewall. The engine uses iptables, so Berth does too: rules
//! of another tool could not overrule the engine's.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use anyhow::{Context, ensure};
use berth_core::format::digest;

/// The interfaces of the engine's networks, but for its default one.
pub const ENGINE_BRIDGES: &str = "br-+";

/// One table of one family.
#[derive(Clone, Copy)]
pub struct Table {
    pub name: &'static str,
    pub is_ipv6: bool,
}

/// What the names of a node's chains begin with. Several nodes may share a machine.
pub fn chain_of(node_dir: &Path) -> String {
    let dir = node_dir.canonicalize().unwrap_or_else(|_| node_dir.to_owned());
    format!("BERTH-{:08x}", digest(&dir.to_string_lossy()) as u32)
}

impl Table {
    /// Returns `None` if there is no such chain.
    pub fn list(self, chain: &str) -> anyhow::Result<Option<Vec<u8>>> {
        let listed = self.run(&["-S", chain])?;
        Ok(listed.status.success().then_some(listed.stdout))
    }

    /// The chains whose names begin so. A machine without iptables has none.
    pub fn chains(self, prefix: &str) -> Vec<String> {
        let listed = self.run(&["-S"]).map(|it| it.stdout).unwrap_or_default();
        let listed = String::from_utf8_lossy(&listed);
        let all = listed.lines().filter_map(|line| line.strip_prefix("-N "));
        all.filter(|chain| chain.starts_with(prefix)).map(str::to_owned).collect()
    }

    pub fn leads(self, from: &str, to: &str) -> anyhow::Result<bool> {
        self.has(from, &format!("-j {to}"))
    }

    pub fn has(self, chain: &str, rule: &str) -> anyhow::Result<bool> {
        let words = Vec::from_iter(["-C", chain].into_iter().chain(rule.split(' ')));
        Ok(self.run(&words)?.status.success())
    }

    /// Carries out lines in the form of `iptables-restore`, all at once.
    pub fn restore(self, rules: &str) -> anyhow::Result<()> {
        let program = format!("{}-restore", self.program());
        let mut command = Command::new(&program);
        command.args(["--wait", "5", "--noflush"]).stdin(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
        let text = format!("*{}\n{rules}COMMIT\n", self.name);
        let sent = child.stdin.take().expect("it is a pipe").write_all(text.as_bytes());
        let ended = child.wait_with_output()?;
        ensure!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr).trim());
        Ok(sent?)
    }

    /// Removes the chains, and what leads to each from one of `hooks`. A machine without iptables has
    /// none.
    pub fn remove(self, chains: &[&str], hooks: &[&str]) -> anyhow::Result<()> {
        let (mut emptying, mut removal) = (String::new(), String::new());
        for chain in chains.iter().filter(|chain| matches!(self.list(chain), Ok(Some(_)))) {
            for hook in hooks {
                if self.leads(hook, chain)? {
                    emptying += &format!("-D {hook} -j {chain}\n");
                }
            }
            emptying += &format!(":{chain} - [0:0]\n");
            removal += &format!("-X {chain}\n");
        }
        if removal.is_empty() { Ok(()) } else { self.restore(&(emptying + &removal)) }
    }

    fn program(self) -> &'static str {
        if self.is_ipv6 { "ip6tables" } else { "iptables" }
    }

    fn run(self, words: &[&str]) -> anyhow::Result<Output> {
        let mut command = Command::new(self.program());
        let output = command.args(["--wait", "5", "-t", self.name]).args(words).output();
        output.with_context(|| format!("cannot run {}", self.program()))
    }
}
