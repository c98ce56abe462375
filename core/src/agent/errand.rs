//! One errand on its node. It is run at most once: the keeper remembers it through a restart of the
//! agent, and it ends with the lease, which no other keeper can have.

use super::preparation::Preparation;
use super::site::Site;
use super::work::REPORT_INTERVAL;
use crate::model::{Exit, Part};
use crate::state::Errand;

#[derive(Default)]
pub(super) struct ErrandRunner {
    begun: bool,
    result: Option<Exit>,
}

impl ErrandRunner {
    /// Runs the errand, and returns how it ended once it has. `wanted` is false if it is called
    /// off, or serves an instance that is not up.
    pub fn run(
        &mut self,
        errand: &Errand,
        wanted: bool,
        preparation: &mut Preparation,
        site: &mut Site,
    ) -> Option<Exit> {
        if self.result.is_none() {
            self.result = self.advance(errand, wanted, preparation, site);
        }
        self.result.clone()
    }

    fn advance(
        &mut self,
        errand: &Errand,
        wanted: bool,
        preparation: &mut Preparation,
        site: &mut Site,
    ) -> Option<Exit> {
        let (resource, command, timeout) = errand.command();
        self.begun |= site.trees.knows(errand.epoch);
        if !self.begun {
            if wanted && !site.host.storage.has_seen_all(site.subject.volumes) {
                site.reached(site.host.now + REPORT_INTERVAL);
                return None;
            }
            if wanted && !site.host.storage.has_all_open(site.subject.volumes) {
                return Some(Exit::NotStarted(
                    "its mirrored volume is open only while its instance runs".to_owned(),
                ));
            }
            match wanted.then(|| preparation.poll(site)) {
                None => return Some(Exit::Interrupted),
                Some(Some(Err(reason))) => return Some(Exit::NotStarted(reason.to_owned())),
                Some(Some(Ok(_))) if site.run(Part::Errand, Some(resource), command) => {
                    self.begun = true
                }
                Some(_) => return None,
            }
        }
        if !wanted {
            site.end(site.id(Part::Errand), resource.stop_timeout, Exit::Interrupted);
        }
        site.result(Part::Errand, timeout)
    }
}
