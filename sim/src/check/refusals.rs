//! A request is refused only for a cause that was so at some time between its call and its answer.
//! The [history](super::history) judges the refusals that follow from clients' own changes.

use std::collections::VecDeque;
use std::time::Duration;

use berth_core::state::State;

use super::causes::has_cause;
use super::model::MODELLED_REFUSALS;
use super::require;
use super::rights::DENIALS;
use crate::excuse::Excuse;
use crate::rule::Judgement;
use crate::trace::{Happening, TraceRecord};
use crate::world::{Checker, World};

/// The committed states that an open call may have met, each with the time at which it was left.
#[derive(Default)]
pub(super) struct Refusals {
    past: VecDeque<(State, Duration)>,
    culprit: Option<usize>,
}

impl Checker for Refusals {
    fn committed(&mut self, world: &World, before: &State) -> Judgement {
        let oldest = world.clients.iter().find(|client| client.answer.is_none());
        self.past.push_back((before.clone(), world.now));
        while self
            .past
            .pop_front_if(|(_, left)| oldest.is_none_or(|it| *left < it.called))
            .is_some()
        {}
        Ok(())
    }

    fn happened(&mut self, world: &World, record: &TraceRecord) -> Judgement {
        let Happening::Answered { client: index, outcome, .. } = &record.what else {
            return Ok(());
        };
        let (client, code) = (&world.clients[*index], outcome.as_str());
        let is_judged_elsewhere = ["ok", "unavailable", "floor_too_low"].contains(&code)
            || MODELLED_REFUSALS.contains(&code)
            || (client.token.is_some() && DENIALS.contains(&code));
        let Some(change) = client.change().filter(|_| !is_judged_elsewhere) else { return Ok(()) };
        let met = self.past.iter().filter(|(_, left)| *left >= client.called);
        let met = Vec::from_iter(met.map(|(state, _)| state).chain([&world.committed]));
        let cause = |state: &&State| has_cause(world, state, change, code);
        self.culprit = Some(*index);
        require!(
            world.excuses.grant(Excuse::RefusalNotJudged, cause(&met[0]).is_none())
                || met.iter().any(|state| cause(state) == Some(true)),
            "`{}` gets {code} from {}, and there is no cause for that",
            client.text,
            client.server_name(world)
        );
        Ok(())
    }

    fn culprit(&self) -> Option<usize> {
        self.culprit
    }
}
