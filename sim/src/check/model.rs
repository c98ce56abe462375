//! What one server that took requests one at a time would answer. It knows names, revisions and
//! holds, and nothing of room: a refusal that it has no word for may come at any time, and must
//! change nothing.

use std::collections::BTreeMap;
use std::time::Duration;

use berth_core::format::digest;
use berth_core::name::FullName;
use berth_core::request::{Change, Reply, Request};
use berth_core::state::{Outcome, State};
use berth_core::workload::{Admitted, Group, Verdict};

const MODELLED_REFUSALS: [&str; 7] = [
    "workload_not_found",
    "workload_exists",
    "name_reserved",
    "reservation_not_found",
    "reservation_differs",
    // No client gives cause for these two.
    "request_id_reused",
    "overtaken",
];

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Model {
    /// The revision and the digest of the spec.
    workloads: BTreeMap<FullName, (u32, u64)>,
    holds: BTreeMap<FullName, Hold>,
    last_hold: u64,
    lease: Duration,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Hold {
    id: u64,
    specs: Specs,
    ttl: Duration,
    /// The true time from which it may expire.
    safe_until: Duration,
}

type Specs = Vec<(FullName, u64)>;

impl Model {
    pub fn new(lease: Duration) -> Self {
        Self { workloads: BTreeMap::new(), holds: BTreeMap::new(), last_hold: 0, lease }
    }

    /// The model after the request, if it could give this reply.
    pub fn explain(&self, request: &Request, called: Duration, reply: &Reply) -> Option<Self> {
        let mut next = self.clone();
        let explained = match (request, reply) {
            (Request::Change { change, .. }, Reply::Changed { result: Ok(outcome), .. }) => {
                self.objections(change).is_empty() && next.make(change, called, outcome)?
            }
            (Request::Change { change, .. }, Reply::Changed { result: Err(refusal), .. }) => {
                let code = refusal.classify().0;
                !MODELLED_REFUSALS.contains(&code) || self.objections(change).contains(&code)
            }
            (Request::Read, Reply::State(state)) => self.shows_as(state),
            _ => false,
        };
        explained.then_some(next)
    }

    /// The model after each expiry that may have happened by `time`.
    pub fn expiries(&self, time: Duration) -> impl Iterator<Item = Self> {
        self.holds.iter().filter(move |(_, hold)| hold.safe_until <= time).map(|(name, _)| {
            let mut next = self.clone();
            next.holds.remove(name);
            next
        })
    }

    pub fn describe(reply: &Reply) -> String {
        match reply {
            Reply::Changed { result, .. } => format!("{result:?}"),
            Reply::State(state) => {
                let workloads = state.workloads().filter(|workload| !workload.deleted);
                let workloads = workloads
                    .map(|w| format!("{} revision {}", w.revision.spec.name, w.revision.number));
                let holds = state.reservations().map(|held| format!("hold {}", held.name.name));
                format!("[{}]", workloads.chain(holds).collect::<Vec<_>>().join(", "))
            }
            other => format!("{other:?}"),
        }
    }

    /// The codes of all the refusals that the change deserves.
    fn objections(&self, change: &Change) -> Vec<&'static str> {
        let reserved = |specs: &Specs| {
            let mut held = self.holds.values().flat_map(|hold| &hold.specs);
            held.any(|(held, _)| specs.iter().any(|(name, _)| name == held))
        };
        let objections = match change {
            Change::Apply(group) => vec![("name_reserved", reserved(&specs(group)))],
            Change::Delete(name) => {
                vec![("workload_not_found", !self.workloads.contains_key(name))]
            }
            Change::Reserve(reserve) => {
                let specs = specs(&reserve.group);
                let namespace = reserve.group.namespace.clone();
                match self.holds.get(&FullName { namespace, name: reserve.name.clone() }) {
                    Some(hold) => vec![("reservation_differs", hold.specs != specs)],
                    None => {
                        let exists =
                            specs.iter().any(|(name, _)| self.workloads.contains_key(name));
                        vec![("name_reserved", reserved(&specs)), ("workload_exists", exists)]
                    }
                }
            }
            Change::RenewReservation { name, .. } | Change::PromoteReservation(name) => {
                vec![("reservation_not_found", !self.holds.contains_key(name))]
            }
            _ => Vec::new(),
        };
        objections.into_iter().filter(|&(_, applies)| applies).map(|(code, _)| code).collect()
    }

    /// True if the outcome is the right one.
    fn make(&mut self, change: &Change, called: Duration, outcome: &Outcome) -> Option<bool> {
        // The fastest clock gains 5%.
        let safe_until = |ttl: Duration| called + ttl * 100 / 105;
        match (change, outcome) {
            (Change::Apply(group), Outcome::Admitted(admitted)) => {
                return Some(self.declare(&specs(group), admitted));
            }
            (Change::PromoteReservation(name), Outcome::Admitted(admitted)) => {
                let hold = self.holds.remove(name)?;
                return Some(self.declare(&hold.specs, admitted));
            }
            (Change::Reserve(reserve), Outcome::Reserved { id, .. }) => {
                let namespace = reserve.group.namespace.clone();
                let (id, specs, ttl) = (id.0, specs(&reserve.group), reserve.ttl);
                let hold = Hold { id, specs, ttl, safe_until: safe_until(ttl) };
                let old =
                    self.holds.insert(FullName { namespace, name: reserve.name.clone() }, hold);
                let fresh = id > self.last_hold;
                self.last_hold = self.last_hold.max(id);
                return Some(old.map_or(fresh, |old| old.id == id));
            }
            (Change::RenewReservation { name, ttl }, Outcome::Reserved { id, .. }) => {
                let hold = self.holds.get_mut(name)?;
                hold.ttl = ttl.unwrap_or(hold.ttl);
                hold.safe_until = safe_until(hold.ttl);
                return Some(hold.id == id.0);
            }
            (Change::Delete(name), _) => drop(self.workloads.remove(name)),
            (Change::CancelReservation(name), _) => drop(self.holds.remove(name)),
            (Change::Configure(settings), _) => self.lease = settings.lease,
            _ => {}
        }
        Some(true)
    }

    fn declare(&mut self, specs: &Specs, admitted: &[Admitted]) -> bool {
        let expected = specs.iter().map(|(name, spec)| {
            let (revision, verdict) = match self.workloads.get(name) {
                None => (1, Verdict::Created),
                Some((revision, old)) if old == spec => (*revision, Verdict::Unchanged),
                Some((revision, _)) => (revision + 1, Verdict::Updated),
            };
            self.workloads.insert(name.clone(), (revision, *spec));
            (&name.name, revision, verdict)
        });
        expected.eq(admitted.iter().map(|one| (&one.name, one.revision, one.verdict)))
    }

    fn shows_as(&self, state: &State) -> bool {
        let workloads = state.workloads().filter(|workload| !workload.deleted).map(|workload| {
            let revision = &workload.revision;
            (revision.full_name(), (revision.number, digest(&revision.spec)))
        });
        let holds = state.reservations().map(|held| (&held.name, (held.id.0, held.ttl)));
        let expected = self.holds.iter().map(|(name, hold)| (name, (hold.id, hold.ttl)));
        self.lease == state.settings().lease
            && self.workloads == workloads.collect()
            && expected.eq(holds.collect::<BTreeMap<_, _>>())
    }
}

fn specs(group: &Group) -> Specs {
    group.specs.iter().map(|spec| (spec.full_name(&group.namespace), digest(spec))).collect()
}
