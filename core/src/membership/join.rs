//! Founding a cluster and joining one. A join token admits one key, as often as that key asks.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Member, MembershipRefusal, NodeId, Profile, RaftRole, Roles, Settings};
use crate::access::TokenHash;
use crate::name::NodeName;
use crate::state::{Changes, Outcome, Refusal, State};
use crate::time::{ClusterTime, WallTime};

pub const JOIN_TOKEN_TTL: Duration = Duration::from_secs(24 * 60 * 60);
/// Tokens that have not expired, used or not.
pub const MAX_JOIN_TOKENS: usize = 20_000;
/// The id of the node that founds a cluster.
pub const FOUNDER: NodeId = NodeId(1);

/// The SHA-256 of a node's public key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyFingerprint(pub [u8; 32]);

#[derive(Clone, Debug)]
pub struct Founding {
    pub name: NodeName,
    pub roles: Roles,
    pub profile: Profile,
    pub settings: Settings,
    pub admin_token: TokenHash,
    pub wall: WallTime,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Join {
    pub token: TokenHash,
    pub key: KeyFingerprint,
    pub name: NodeName,
    pub roles: Roles,
    pub profile: Profile,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct JoinToken {
    expires_at: ClusterTime,
    used_by: Option<(KeyFingerprint, NodeId)>,
}

impl State {
    /// The state after entry 1, which no log holds: every other server starts from a snapshot.
    pub(crate) fn found(founding: Founding) -> Result<Self, MembershipRefusal> {
        founding.settings.check()?;
        founding.profile.check()?;
        if !founding.roles.server {
            return Err(MembershipRefusal::FounderNotAServer);
        }
        let mut state = State::default();
        state.skip(1);
        state.head.wall = founding.wall;
        state.head.settings = founding.settings;
        state.admin_tokens.insert(founding.admin_token);
        state.add_member(founding.name, founding.roles, founding.profile, RaftRole::Voter);
        state.assignment_versions.insert(FOUNDER, state.head.version);
        Ok(state)
    }

    pub(super) fn create_join_token(&mut self, hash: TokenHash) -> Result<Outcome, Refusal> {
        let now = self.head.time;
        let tokens = self.join_tokens.iter();
        let expired: Vec<_> =
            tokens.filter(|(_, t)| t.expires_at <= now).map(|(&h, _)| h).collect();
        if self.join_tokens.len() - expired.len() >= MAX_JOIN_TOKENS {
            return Err(MembershipRefusal::TooManyJoinTokens.into());
        }
        for hash in expired {
            self.join_tokens.remove(&hash);
        }
        let fresh = JoinToken { expires_at: now + JOIN_TOKEN_TTL, used_by: None };
        let expires_at = self.join_tokens.entry(hash).or_insert(fresh).expires_at;
        Ok(Outcome::JoinTokenCreated { expires_at })
    }

    pub(super) fn join(&mut self, join: &Join, changes: &mut Changes) -> Result<Outcome, Refusal> {
        let token = self.join_tokens.get(&join.token).filter(|t| t.expires_at > self.head.time);
        let token = *token.ok_or(MembershipRefusal::JoinTokenInvalid)?;
        let namesake = self.member_named(&join.name);
        if let Some((key, node)) = token.used_by {
            let same = namesake.is_some_and(|m| m.id == node && m.roles == join.roles);
            return if key == join.key && same {
                Ok(Outcome::Joined(node))
            } else {
                Err(MembershipRefusal::JoinTokenUsed.into())
            };
        }
        if namesake.is_some() {
            return Err(MembershipRefusal::NodeNameTaken(join.name.clone()).into());
        }
        join.profile.check()?;

        let node =
            self.add_member(join.name.clone(), join.roles, join.profile.clone(), RaftRole::Learner);
        let used_by = Some((join.key, node));
        self.join_tokens.insert(join.token, JoinToken { used_by, ..token });
        changes.nodes.push(node);
        if join.roles.server {
            changes.raft_roles.push((node, RaftRole::Learner));
        }
        if self.members.len() == 2 {
            self.revise_lease_lengths(changes);
        }
        Ok(Outcome::Joined(node))
    }

    fn add_member(
        &mut self,
        name: NodeName,
        roles: Roles,
        profile: Profile,
        if_server: RaftRole,
    ) -> NodeId {
        self.head.last_node += 1;
        let id = NodeId(self.head.last_node);
        if roles.server {
            self.head.directory_version = self.head.version;
        }
        self.members.insert(Arc::new(Member {
            id,
            name,
            roles,
            raft_role: roles.server.then_some(if_server),
            profile,
            joined_at: self.head.wall,
            lease: None,
            drained: false,
            frozen: false,
            fence_agent: None,
            fence_failure: None,
        }));
        id
    }
}
