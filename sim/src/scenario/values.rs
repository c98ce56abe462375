//! The values that a scenario spells as strings.

use std::fmt;
use std::time::Duration;

use berth_core::model::Name;
use berth_core::wire::MessageKind;
use serde::{Deserialize, Serialize};

const MAX_SPAN: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// A duration such as `"1s 500ms"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Span(pub Duration);

/// A node, chosen when its step begins.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Target {
    /// The latest server to have won an election.
    Leader,
    /// The first server that is not the leader.
    Follower,
    /// Where the workload's newest process tree runs.
    Owner(Name),
    /// `n1`, or a name that an earlier `name` step gave.
    Named(Name),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "&'static str")]
pub struct Traffic(pub MessageKind);

impl Span {
    pub const fn millis(millis: u64) -> Self {
        Self(Duration::from_millis(millis))
    }

    pub(super) fn is_zero(&self) -> bool {
        self.0.is_zero()
    }
}

impl Target {
    pub fn node(index: usize) -> Self {
        Self::Named(super::node_name(index).as_str().parse().expect("it has no dot"))
    }
}

impl TryFrom<String> for Span {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match humantime::parse_duration(&text) {
            Ok(span) if span <= MAX_SPAN => Ok(Self(span)),
            Ok(_) => Err(format!("{text:?} is longer than 30 days")),
            Err(error) => Err(format!("{text:?} is not a duration such as \"1.5s\": {error}")),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&humantime::format_duration(self.0).to_string())
    }
}

impl From<Span> for String {
    fn from(span: Span) -> Self {
        span.to_string()
    }
}

impl TryFrom<String> for Target {
    type Error = berth_core::model::InvalidName;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Ok(match (text.as_str(), text.strip_prefix("owner:")) {
            ("leader", _) => Self::Leader,
            ("follower", _) => Self::Follower,
            (_, Some(workload)) => Self::Owner(workload.parse()?),
            (name, None) => Self::Named(name.parse()?),
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Leader => f.write_str("leader"),
            Self::Follower => f.write_str("follower"),
            Self::Owner(workload) => write!(f, "owner:{workload}"),
            Self::Named(name) => name.fmt(f),
        }
    }
}

impl From<Target> for String {
    fn from(target: Target) -> Self {
        target.to_string()
    }
}

impl TryFrom<String> for Traffic {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let kinds = "raft, snapshot, renewal, answer, report, request or assignments";
        text.parse().map(Self).map_err(|_| format!("{text:?} is not one of {kinds}"))
    }
}

impl From<Traffic> for &'static str {
    fn from(traffic: Traffic) -> Self {
        traffic.0.into()
    }
}
