//! OCF resource agents, as version 1.1 of their API has them: what an agent is told, and what its
//! exit codes mean. An agent is a script resource whose commands are its actions.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Check, CommandLine, Driver, Health, InvalidResource, is_plain_path};
use crate::model::Exit;

pub const DEFAULT_OCF_ROOT: &str = "/usr/lib/ocf";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ocf {
    pub root: String,
    pub provider: String,
    pub agent: String,
    pub params: BTreeMap<String, String>,
    /// Whether the agent's `promote` and `demote` actions are the resource's hooks.
    pub promotable: bool,
}

/// What an agent's `monitor` has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OcfState {
    /// The resource runs, degraded or not.
    Running,
    Promoted,
    FailedPromoted,
    NotRunning,
    /// The agent cannot work here as it is configured, so it has started nothing.
    Unusable,
    Failed,
}

impl Ocf {
    pub fn action(&self, action: &str) -> CommandLine {
        let Self { root, provider, agent, .. } = self;
        vec![format!("{root}/resource.d/{provider}/{agent}"), action.to_owned()]
    }

    /// The agent's `monitor` as a health check, with the default timing. An agent retries for
    /// itself, so one failure is enough.
    pub fn health(&self) -> Health {
        let (interval, timeout) = (Duration::from_secs(5), Duration::from_secs(20));
        Health { check: Check::Command(self.action("monitor")), interval, timeout, failures: 1 }
    }

    pub fn into_driver(self) -> Driver {
        let (start, stop) = (self.action("start"), self.action("stop"));
        Driver::Script { start, stop, ocf: Some(Box::new(self)) }
    }

    pub fn finding(exit: &Exit) -> OcfState {
        match exit {
            Exit::Code(0 | 190) => OcfState::Running,
            Exit::Code(8 | 191) => OcfState::Promoted,
            Exit::Code(9) => OcfState::FailedPromoted,
            Exit::Code(7) => OcfState::NotRunning,
            Exit::Code(2 | 4..=6) | Exit::NotStarted(_) => OcfState::Unusable,
            _ => OcfState::Failed,
        }
    }

    /// The variables of every action. `copies` is the number of nodes of a standby resource.
    pub(crate) fn variables(
        &self,
        instance: String,
        node: &str,
        copies: Option<usize>,
    ) -> Vec<(String, String)> {
        let fixed = [
            ("ROOT", self.root.as_str()),
            ("RA_VERSION_MAJOR", "1"),
            ("RA_VERSION_MINOR", "1"),
            ("RESOURCE_INSTANCE", &instance),
            ("RESOURCE_PROVIDER", &self.provider),
            ("RESOURCE_TYPE", &self.agent),
            ("RESKEY_CRM_meta_on_node", node),
        ];
        let mut counts = Vec::new();
        if let Some(copies) = copies {
            counts.extend([("clone_max", copies), ("clone_node_max", 1)]);
        }
        if self.promotable {
            let names = ["promoted_max", "promoted_node_max", "master_max", "master_node_max"];
            counts.extend(names.map(|name| (name, 1)));
        }
        let fixed = fixed.map(|(name, value)| (format!("OCF_{name}"), value.to_owned()));
        let counts = counts.into_iter().map(|(name, count)| meta(name, count as u128));
        let params = self.params.iter();
        let params = params.map(|(key, value)| (format!("OCF_RESKEY_{key}"), value.clone()));
        fixed.into_iter().chain(counts).chain(params).collect()
    }

    /// The variables of one action. Agents take a `monitor` with no interval for a first probe.
    pub fn timing(timeout: Duration, interval: Duration) -> [(String, String); 2] {
        [meta("timeout", timeout.as_millis()), meta("interval", interval.as_millis())]
    }

    pub(super) fn check(&self) -> Result<(), InvalidResource> {
        let is_word = |text: &str, more: &[u8]| {
            text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && text.bytes().all(|b| b.is_ascii_alphanumeric() || more.contains(&b))
        };
        if !is_word(&self.provider, b"_.-") || !is_word(&self.agent, b"_.-") {
            return Err(InvalidResource::Agent);
        }
        if !self.root.strip_prefix('/').is_some_and(is_plain_path) {
            return Err(InvalidResource::OcfRoot);
        }
        let bad =
            self.params.iter().find(|(key, value)| !is_word(key, b"_") || value.contains('\0'));
        bad.map_or(Ok(()), |(key, _)| Err(InvalidResource::Param(key.clone())))
    }
}

impl Driver {
    pub fn ocf(&self) -> Option<&Ocf> {
        match self {
            Self::Script { ocf, .. } => ocf.as_deref(),
            _ => None,
        }
    }

    /// Says how one of the resource's commands ended, with what the code means if the command is an
    /// OCF agent's.
    pub fn explain(&self, exit: &Exit) -> String {
        let meaning = match exit {
            Exit::Code(0) => "running, and not promoted",
            Exit::Code(2) => "a parameter is wrong for this node",
            Exit::Code(3) => "the agent has no such action",
            Exit::Code(4) => "permission denied",
            Exit::Code(5) => "something that it needs is not installed",
            Exit::Code(6) => "its parameters are wrong",
            Exit::Code(7) => "not running",
            Exit::Code(8 | 191) => "running promoted",
            Exit::Code(9) => "failed while promoted",
            _ => return exit.to_string(),
        };
        self.ocf().map_or_else(|| exit.to_string(), |_| format!("{exit} ({meaning})"))
    }
}

fn meta(name: &str, value: u128) -> (String, String) {
    (format!("OCF_RESKEY_CRM_meta_{name}"), value.to_string())
}
