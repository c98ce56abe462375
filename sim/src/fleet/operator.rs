//! The client of a fleet: it makes changes through a server's calls, and waits for conditions.

use std::time::Duration;

use berth_core::Input;
use berth_core::consensus::{Stored, Write};
use berth_core::model::{CallId, FOUNDER, NodeId, RequestId, TokenHash};
use berth_core::rules::membership;
use berth_core::rules::membership::{Founding, Join, NewJoinToken, Newcomer};
use berth_core::state::State;
use berth_core::testing::Pretend;
use berth_core::wire::{Change, Reply, Request};

use super::SERVERS;
use super::machines::Machines;
use crate::rule::Judgement;

const ADMIN: TokenHash = TokenHash([0; 32]);
const OPEN_CALLS: usize = 64;
const REPLY_POLL: Duration = Duration::from_millis(1);
const CONDITION_POLL: Duration = Duration::from_millis(100);
/// The longest wait for any one condition, in simulated time.
const PATIENCE: Duration = Duration::from_secs(120);

pub(super) struct Operator {
    pub machines: Machines,
    calls: u64,
}

impl Operator {
    pub fn found(founder: Newcomer, seed: u64, charge_cpu: bool) -> Self {
        let (mut cipher, mut disk) = (Pretend::default(), Stored::default());
        let mut founding = Founding::pretend(founder.clone(), &mut cipher, ADMIN);
        founding.overlay = "10.0.0.0/8".parse().expect("it is a range");
        let state = membership::found(founding).expect("the founder is a server");
        disk.absorb(Write::starting_from(&state));
        let mut machines = Machines::new(seed, cipher, charge_cpu);
        machines.add(founder, disk);
        machines.boot(FOUNDER, &state);
        Self { machines, calls: 0 }
    }

    /// The running server that leads in the latest term, by its own word.
    pub fn leader(&self) -> Option<NodeId> {
        let claims = servers()
            .filter_map(|id| self.machines.node(id)?.leader().filter(|&(leader, _)| leader == id));
        claims.max_by_key(|&(_, term)| term).map(|(leader, _)| leader)
    }

    /// The state of the running server that has applied most.
    pub fn state(&self) -> &State {
        let states = servers().filter_map(|id| self.machines.node(id)?.state());
        states.max_by_key(|state| state.version()).expect("a server is running")
    }

    /// Joins these members. Their machines stay down until they are booted.
    pub fn join(&mut self, members: &[Newcomer]) -> Judgement {
        let token = |member: &Newcomer| TokenHash(member.keys.sealing.0);
        members.iter().for_each(|member| self.machines.add(member.clone(), Stored::default()));
        self.change(
            members.iter().map(|it| Change::CreateJoinToken(NewJoinToken::new(token(it)))),
        )?;
        self.change(members.iter().map(|member| {
            Change::Join(Box::new(Join {
                token: token(member),
                node: member.clone(),
                returning: None,
            }))
        }))
    }

    pub fn boot(&mut self, id: NodeId) {
        let state = self.state().clone();
        self.machines.boot(id, &state);
    }

    /// Makes the changes in order, several at a time. It is an error unless each succeeds at its
    /// first call.
    pub fn change(&mut self, mut changes: impl Iterator<Item = Change>) -> Judgement {
        self.wait_until("a server leads", |operator| operator.leader().is_some())?;
        let server = self.leader().expect("it has been waited for");
        let mut open = 0;
        loop {
            for change in changes.by_ref().take(OPEN_CALLS - open) {
                self.calls += 1;
                let credential = if let Change::Join(join) = &change { join.token } else { ADMIN };
                let request = Request::Change { id: RequestId(self.calls.into()), change };
                let id = CallId(self.calls);
                self.machines.tell(server, Input::Call { id, credential, request });
                open += 1;
            }
            if open == 0 {
                return Ok(());
            }
            self.pass(REPLY_POLL)?;
            for (id, reply) in self.machines.replies.drain(..) {
                match reply {
                    Reply::Changed { result: Ok(_), .. } => open -= 1,
                    Reply::Changed { result: Err(refusal), .. } => return Err(refusal.to_string()),
                    Reply::Unavailable { cause, .. } => return Err(cause.to_string()),
                    _ => return Err(format!("change {id} was not taken")),
                }
            }
        }
    }

    pub fn wait_until(&mut self, what: &str, condition: impl Fn(&Self) -> bool) -> Judgement {
        let end = self.machines.now + PATIENCE;
        while !condition(self) {
            if end <= self.machines.now {
                return Err(format!("it takes over {PATIENCE:?} until {what}"));
            }
            self.pass(CONDITION_POLL)?;
        }
        Ok(())
    }

    /// Lets simulated time pass. It is an error once a worker has lost its lease.
    pub fn pass(&mut self, span: Duration) -> Judgement {
        self.machines.run_for(span);
        self.machines.findings.violation.clone().map_or(Ok(()), Err)
    }
}

pub(super) fn servers() -> impl Iterator<Item = NodeId> {
    (1..=SERVERS).map(NodeId)
}
