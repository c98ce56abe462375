//! Founding a cluster and joining one. A join token admits one key, as often as that key asks.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Member, MembershipRefusal, NodeId, Overlay, Profile, RaftRole, Roles, Settings};
use crate::access::TokenHash;
use crate::event::{Object, Reason};
use crate::keys::{Keyring, PublicKey};
use crate::name::{Name, NodeName};
use crate::state::{Changes, Outcome, Refusal, State};
use crate::time::WallTime;

pub const JOIN_TOKEN_TTL: Duration = Duration::from_secs(24 * 60 * 60);
pub const MAX_JOIN_TOKEN_TTL: Duration = Duration::from_secs(30 * 24 * 60 * 60);
/// Tokens that have not expired, used or not.
pub(super) const MAX_JOIN_TOKENS: usize = 20_000;
/// The id of the node that founds a cluster.
pub const FOUNDER: NodeId = NodeId(1);

/// The public halves of the keys that a node makes for itself, and keeps for life.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeKeys {
    /// Of its certificate, as a DER `SubjectPublicKeyInfo`.
    pub tls: Bytes,
    /// Secrets and the cluster key are sealed to it.
    pub sealing: PublicKey,
    pub wireguard: PublicKey,
    /// Ed25519. It signs the node's census in a backfill.
    pub census: [u8; 32],
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::EnumString,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Mode {
    #[default]
    Full,
    /// A server that has the whole state and never votes.
    Replicate,
}

/// A node, as it asks to be a member.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Newcomer {
    pub name: NodeName,
    pub roles: Roles,
    pub mode: Mode,
    pub keys: NodeKeys,
    pub profile: Profile,
}

#[derive(Clone, Debug)]
pub struct Founding {
    pub founder: Newcomer,
    pub settings: Settings,
    pub overlay: Overlay,
    pub keyring: Keyring,
    /// The public half of the operator's Ed25519 key.
    pub root_key: [u8; 32],
    pub admin_token: TokenHash,
    pub wall: WallTime,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Join {
    pub token: TokenHash,
    pub node: Newcomer,
    /// It is this member already, and has lost touch: with the servers' addresses, or by the end of
    /// its certificate.
    pub returning: Option<NodeId>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct NewJoinToken {
    pub hash: TokenHash,
    pub ttl: Duration,
    /// Whether it admits a server, which gets the cluster key.
    pub for_server: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct JoinToken {
    pub expires_at: WallTime,
    pub for_server: bool,
    pub used_by: Option<NodeId>,
}

/// What a token is listed and revoked by. It gives nothing of the token away.
pub fn join_token_id(hash: TokenHash) -> Name {
    let digits: String = hash.0[..6].iter().map(|byte| format!("{byte:02x}")).collect();
    digits.parse().expect("digits make a valid name")
}

impl NewJoinToken {
    /// For any role, with the usual TTL.
    pub fn new(hash: TokenHash) -> Self {
        Self { hash, ttl: JOIN_TOKEN_TTL, for_server: true }
    }
}

impl Newcomer {
    pub fn check(&self) -> Result<(), MembershipRefusal> {
        if self.mode == Mode::Replicate && !self.roles.server {
            return Err(MembershipRefusal::ReplicaNotAServer);
        }
        self.profile.check()
    }

    /// For the only voter of a new cluster.
    pub(crate) fn check_founder(&self) -> Result<(), MembershipRefusal> {
        let votes = self.roles.server && self.mode == Mode::Full;
        votes.then_some(()).ok_or(MembershipRefusal::FounderNotAServer)?;
        self.check()
    }
}

impl State {
    /// The public half of the operator's signing key. It also tells one cluster from another.
    pub fn root_key(&self) -> [u8; 32] {
        self.head.root_key
    }

    /// Those that have not expired, with their ids.
    pub fn join_tokens(&self, now: WallTime) -> impl Iterator<Item = (Name, &JoinToken)> {
        let open = self.join_tokens.iter().filter(move |(_, token)| now < token.expires_at);
        open.map(|(&hash, token)| (join_token_id(hash), token))
    }

    /// The state after entry 1, which no log holds: every other server starts from a snapshot.
    pub fn found(founding: Founding) -> Result<Self, MembershipRefusal> {
        let Founding { founder, settings, overlay, keyring, root_key, admin_token, wall } =
            founding;
        settings.check()?;
        founder.check_founder()?;
        let mut state = State { keyring: Arc::new(keyring), ..State::default() };
        state.skip(1);
        let head = &mut state.head;
        (head.wall, head.settings, head.overlay) = (wall, settings, overlay);
        (head.root_key, head.floor) = (root_key, founder.profile.release.level);
        state.add_admin_token(admin_token, "admin");
        state.add_member(&founder, RaftRole::Voter)?;
        state.assignment_versions.insert(FOUNDER, state.head.version);
        Ok(state)
    }

    pub(super) fn create_join_token(&mut self, new: NewJoinToken) -> Result<Outcome, Refusal> {
        if new.ttl.is_zero() || new.ttl > MAX_JOIN_TOKEN_TTL {
            return Err(MembershipRefusal::JoinTokenTtlOutOfRange.into());
        }
        let now = self.head.wall;
        let tokens = self.join_tokens.iter();
        let expired: Vec<_> =
            tokens.filter(|(_, t)| t.expires_at <= now).map(|(&h, _)| h).collect();
        if self.join_tokens.len() - expired.len() >= MAX_JOIN_TOKENS {
            return Err(MembershipRefusal::TooManyJoinTokens.into());
        }
        for hash in expired {
            self.join_tokens.remove(&hash);
        }
        let fresh =
            JoinToken { expires_at: now + new.ttl, for_server: new.for_server, used_by: None };
        let expires_at = self.join_tokens.entry(new.hash).or_insert(fresh).expires_at;
        Ok(Outcome::JoinTokenCreated { expires_at })
    }

    pub(super) fn revoke_join_token(&mut self, id: &Name) -> Result<(), MembershipRefusal> {
        let hash = self.join_tokens.keys().copied().find(|&hash| join_token_id(hash) == *id);
        self.join_tokens.remove(&hash.ok_or(MembershipRefusal::JoinTokenNotFound(id.clone()))?);
        Ok(())
    }

    pub(super) fn join(&mut self, join: &Join, changes: &mut Changes) -> Result<Outcome, Refusal> {
        let token =
            *self.join_tokens.get(&join.token).ok_or(MembershipRefusal::JoinTokenInvalid)?;
        let namesake = self.member_named(&join.node.name);
        let Newcomer { keys, roles, .. } = &join.node;
        let same = namesake.filter(|it| it.keys == *keys && it.roles == *roles).map(|it| it.id);
        let refusal = match (token.used_by, join.returning) {
            _ if token.expires_at <= self.head.wall => Some(MembershipRefusal::JoinTokenExpired),
            (Some(node), _) if same == Some(node) => return Ok(Outcome::Joined(node)),
            (Some(_), _) => Some(MembershipRefusal::JoinTokenUsed),
            _ if roles.server && !token.for_server => {
                Some(MembershipRefusal::JoinTokenNotForServer)
            }
            (_, Some(node)) if same != Some(node) => {
                Some(MembershipRefusal::NotAMember(join.node.name.clone()))
            }
            _ if namesake.is_some() && same.is_none() => {
                Some(MembershipRefusal::NodeNameTaken(join.node.name.clone()))
            }
            _ => None,
        };
        refusal.map_or(Ok(()), Err)?;
        join.node.check()?;
        self.check_release(&join.node.profile.release)?;

        let node = match same {
            Some(node) => {
                self.set_profile(node, &join.node.profile, changes);
                node
            }
            None => self.admit_member(&join.node, changes)?,
        };
        self.join_tokens.insert(join.token, JoinToken { used_by: Some(node), ..token });
        Ok(Outcome::Joined(node))
    }

    fn admit_member(&mut self, new: &Newcomer, changes: &mut Changes) -> Result<NodeId, Refusal> {
        let node = self.add_member(new, RaftRole::Learner)?;
        changes.nodes.push(node);
        changes.raft_roles.extend(new.roles.server.then_some((node, Some(RaftRole::Learner))));
        self.tell(Object::Node(node), None, Reason::NodeJoined, format!("it is node {node}"));
        if self.members.remaining() == 2 {
            self.revise_lease_lengths(changes);
        }
        self.relist(&new.name, changes);
        self.hand_out_erasures(changes);
        Ok(node)
    }

    pub(crate) fn add_member(
        &mut self,
        new: &Newcomer,
        if_server: RaftRole,
    ) -> Result<NodeId, MembershipRefusal> {
        let slice = self.free_slice()?;
        self.forget_removed();
        (self.head.last_node, self.head.last_slice) = (self.head.last_node + 1, Some(slice));
        let id = NodeId(self.head.last_node);
        let Newcomer { name, roles, mode, keys, profile } = new.clone();
        if roles.server {
            self.revise_directory();
        }
        self.members.insert(Arc::new(Member {
            id,
            name,
            roles,
            mode,
            raft_role: roles.server.then_some(if_server),
            keys,
            slice,
            profile,
            joined_at: self.head.wall,
            lease: None,
            maintenance: None,
            drained: false,
            frozen: false,
            removed: false,
            fence_agent: None,
            fence_failure: None,
        }));
        Ok(id)
    }
}
