//! How the world tells its judges what happens. The judges themselves are in `check`.

use berth_core::model::spec::Group;
use berth_core::state::State;

use super::World;
use crate::rule::Judgement;
use crate::scenario::Expect;
use crate::trace::TraceRecord;

/// Judges one rule. The world calls each method when the thing that it names has happened.
pub(crate) trait Checker: Send {
    fn happened(&mut self, _world: &World, _record: &TraceRecord) -> Judgement {
        Ok(())
    }

    /// One server's state has changed, or it has just started.
    fn applied(&mut self, _world: &World, _server: usize, _state: &State) -> Judgement {
        Ok(())
    }

    /// The world calls this five times a second, for rules about what takes too long.
    fn looked(&mut self, _world: &World) -> Judgement {
        Ok(())
    }

    /// `World::committed` has moved on, by one entry or more.
    fn committed(&mut self, _world: &World, _before: &State) -> Judgement {
        Ok(())
    }

    /// A client has been given this state, to work out from it what applying the group would do.
    fn previewed(&mut self, _world: &World, _state: &State, _group: &Group) -> Judgement {
        Ok(())
    }

    /// The scenario has reached an `expect` step.
    fn expected(&mut self, _world: &World, _expect: &Expect) -> Judgement {
        Ok(())
    }

    /// The run has taken its last step.
    fn finished(&mut self, _world: &World) -> Judgement {
        Ok(())
    }
}
