//! The leader's planner and the state machine with no Raft, network or agents around them, for
//! measuring placement. Every command goes through the same code as in a cluster.

use std::time::Duration;

use super::Pretend;
use crate::leader::{Planner, SlotWatch, command_for};
use crate::model::refusal::Refusal;
use crate::model::{
    Acquire, Epoch, FOUNDER, NodeId, NodeName, Profile, Roles, TokenHash, WallTime,
};
use crate::rules::command::{Command, Entry};
use crate::rules::lease::LeaseCommand;
use crate::rules::membership::{Founding, Join, NewJoinToken, Newcomer};
use crate::rules::monitor::InstanceCommand;
use crate::rules::{command, membership};
use crate::state::{Changes, Outcome, State};
use crate::wire::Change;

pub struct Bench {
    state: State,
    planner: Planner,
    steps: SlotWatch,
    /// Placements whose workers have something to report.
    changed: Vec<(NodeId, Epoch)>,
}

impl Bench {
    /// A cluster of these workers, all ready. There must be at least one.
    pub fn new(nodes: impl IntoIterator<Item = (NodeName, Profile)>) -> Result<Self, Refusal> {
        let mut nodes = nodes.into_iter();
        let (name, profile) = nodes.next().ok_or(Refusal::Overtaken)?;
        let roles = Roles { server: true, worker: true, ingress: false };
        let mut founding = Founding::pretend(
            Newcomer::pretend(name, roles, profile, 0),
            &mut Pretend::default(),
            TokenHash([0; 32]),
        );
        founding.overlay = "10.0.0.0/8".parse().expect("it is a range");
        let state = membership::found(founding)?;
        let mut bench = Self {
            planner: Planner::new(&state),
            steps: SlotWatch::new(&state),
            state,
            changed: Vec::new(),
        };
        bench.make_ready(FOUNDER)?;
        for (number, (name, profile)) in (0u64..).zip(nodes) {
            let token = TokenHash(std::array::from_fn(|at| number.to_le_bytes()[at % 8]));
            bench.change(Change::CreateJoinToken(NewJoinToken::new(token)))?;
            let node =
                Newcomer::pretend(name, Roles { server: false, ..roles }, profile, number + 1);
            if let Outcome::Joined(node) =
                bench.change(Change::Join(Box::new(Join { token, node, returning: None })))?
            {
                bench.make_ready(node)?;
            }
            bench.state.join_tokens = Default::default();
        }
        Ok(bench)
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// Plans the change as the leader would, and applies it.
    pub fn change(&mut self, change: Change) -> Result<Outcome, Refusal> {
        let command = command_for(change, &self.state, &mut self.planner);
        self.run(command)
    }

    /// Lets the leader and the workers act until nothing is left to do: what was reserved runs.
    pub fn settle(&mut self) {
        loop {
            let commands =
                self.steps.next(&self.state, &mut self.planner, self.state.time(), || None);
            let commands = if commands.is_empty() { self.reports() } else { commands };
            if commands.is_empty() && !self.steps.has_work() {
                return;
            }
            for command in commands {
                self.run(Command::Instance(command)).expect("it was decided on this state");
            }
        }
    }

    fn reports(&mut self) -> Vec<InstanceCommand> {
        let mut changed = std::mem::take(&mut self.changed);
        changed.sort_unstable();
        changed.dedup();
        let report = |on_node: &[(NodeId, _)]| {
            let items = on_node.iter().filter_map(|&(node, epoch)| {
                Some((epoch, self.state.instances.placement(node, epoch)?.1.obedient_report()?))
            });
            let items: Vec<_> = items.collect();
            (!items.is_empty()).then(|| InstanceCommand::Report(on_node[0].0, items))
        };
        changed.chunk_by(|a, b| a.0 == b.0).filter_map(report).collect()
    }

    fn make_ready(&mut self, node: NodeId) -> Result<Outcome, Refusal> {
        let acquire =
            Acquire { after: None, nonce: 0, keeper_age: Duration::ZERO, lingering: Vec::new() };
        self.run(Command::Lease(LeaseCommand::Acquire(node, acquire)))
    }

    fn run(&mut self, command: Command) -> Result<Outcome, Refusal> {
        let entry =
            Entry { time: self.state.time(), wall: WallTime(0), origin: None, deed: None, command };
        let mut changes = Changes::default();
        let result = command::apply(&mut self.state, 1, &entry, &mut changes);
        self.planner.notice(&changes);
        self.steps.notice(&changes);
        self.changed.append(&mut changes.placements);
        result
    }
}
