//! A node's grip on something that a census found. Until that is known to be gone, a start only
//! takes it over, so it never gets a second copy; and a stop takes it over first, so it is never
//! left behind.

use std::time::Duration;

use super::resource::Duty;
use super::site::Site;
use crate::model::{Exit, Found, Instant, Part};

/// The wait between attempts to take over what is to be stopped.
const RETRY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Grip {
    /// The keeper's present or last tree had taken over what was found.
    taken_over: bool,
    gone: bool,
    next_attempt: Instant,
}

impl Grip {
    /// What was found, unless it is gone. Call it before the tree's exit is taken.
    pub fn found<'a>(&mut self, duty: Duty<'a>, site: &Site) -> Option<&'a Found> {
        let (found, id) = (duty.found?, site.id(Part::Resource(duty.index)));
        match (site.trees.get(id), site.trees.exit(id)) {
            (Some(tree), _) => {
                (self.taken_over, self.gone) = (tree.pid.is_some(), self.gone || !tree.adopted)
            }
            (None, Some(Exit::Absent)) => self.gone = true,
            (None, None | Some(Exit::Fenced)) => self.taken_over = false,
            (None, Some(_)) => self.gone |= self.taken_over,
        }
        (!self.gone).then_some(found)
    }

    /// Has the keeper take over what was found. Returns true once it has, or what was found is
    /// gone.
    pub fn secure(&mut self, duty: Duty, site: &mut Site) -> bool {
        let Some(found) = self.found(duty, site) else { return true };
        if !site.is_live(Part::Resource(duty.index))
            && site.reached(self.next_attempt)
            && site.take_over(duty, found)
        {
            self.next_attempt = site.host.now + RETRY;
        }
        self.taken_over
    }

    /// Whether a stop that has just ended has left nothing.
    pub fn is_over(&self, duty: Duty) -> bool {
        duty.found.is_none() || self.gone
    }
}
