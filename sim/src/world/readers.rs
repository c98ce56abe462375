//! Clients with API tokens of their own. Each reads as a route of the API does: the core admits the
//! token, and says what it may be shown of the state.

use berth_core::format::digest;
use berth_core::model::refusal::AccessRefusal;
use berth_core::model::{Name, Role, TokenHash, WallTime};
use berth_core::rules::access::{Access, Scope};
use berth_core::state::{Filter, MAX_PAGE, Page, State};
use berth_core::wire::{Reply, Request};

use super::{World, WorldMark};
use crate::scenario::{Reading, Topic, namespace};

/// One read with a token, and what came of it.
pub(crate) struct TokenRead<'a> {
    pub reading: &'a Reading,
    /// The index of its client.
    pub client: usize,
    /// The state that the server answered from, unless it did not know the token.
    pub state: Option<&'a State>,
    /// How many things were shown, or the code of the refusal.
    pub shown: Result<usize, &'a str>,
}

pub(super) fn token_hash(name: &Name) -> TokenHash {
    let bytes = digest(name).to_le_bytes();
    TokenHash(std::array::from_fn(|at| bytes[at % bytes.len()]))
}

impl World {
    pub(super) fn read_as(&mut self, text: String, reading: Reading) {
        let (client, token) = (self.clients.len(), token_hash(&reading.token));
        let sequel = move |world: &mut World, reply: &Reply| {
            let (state, shown) = match reply {
                Reply::State(state) => (Some(&**state), show(state, &reading).map_err(Into::into)),
                other => (None, Err(super::clients::outcome(other))),
            };
            if shown == Err("outside_namespace") {
                world.trace.mark(WorldMark::ReadKeptToNamespace);
            }
            let read = TokenRead { reading: &reading, client, state, shown };
            world.check(|checker, world| checker.read_with_token(world, &read));
        };
        self.call_as(Some(token), text, Request::Read, None, Some(Box::new(sequel)));
    }
}

fn show(state: &State, reading: &Reading) -> Result<usize, AccessRefusal> {
    let (role, scope) = match reading.of {
        Topic::Workloads => (Role::Reader, Scope::Query),
        Topic::Quota => (Role::Reader, Scope::Path),
        Topic::Nodes => (Role::Reader, Scope::Cluster),
        Topic::Audit => (Role::Admin, Scope::Query),
        Topic::Plan | Topic::Loss | Topic::Hostnames | Topic::Orchestrations => {
            (Role::Reader, Scope::Own)
        }
    };
    // A simulated token never expires, so any time will do.
    let token = state.api_tokens.valid(token_hash(&reading.token), WallTime(0));
    let rights = &token.ok_or(AccessRefusal::Unauthorized)?.rights;
    let named = reading.namespace.clone();
    let named = if matches!(reading.of, Topic::Quota | Topic::Plan) {
        named.or(Some(namespace()))
    } else {
        named
    };
    let reach = Access { role, scope }.admit(rights, named.as_ref())?;
    Ok(match reading.of {
        Topic::Quota | Topic::Nodes | Topic::Audit => 0,
        Topic::Plan => reach.check(named.as_ref()).map(|()| 0)?,
        Topic::Loss => reach.check(None).map(|()| 0)?,
        Topic::Workloads => {
            let namespace = reach.narrowed(named.as_ref()).namespace().cloned();
            let filter = Filter { namespace, ..Filter::default() };
            state.workloads.list(&filter, Page { after: None, limit: MAX_PAGE }).items.len()
        }
        Topic::Hostnames => {
            let all = state.routing.hostnames();
            all.filter_map(|claimed| reach.hostname(state, &claimed.hostname)).count()
        }
        Topic::Orchestrations => super::orchestrations(state)
            .filter_map(|(_, one, _)| reach.orchestration(state, one.id))
            .count(),
    })
}
