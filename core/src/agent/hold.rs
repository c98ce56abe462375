//! A hold on its node. The node prepares the placement, lets its standby veto it, and renews the
//! hold until it is granted.

use std::time::Duration;

use super::preparation::Preparation;
use super::resource::Duty;
use super::role::is_fenced;
use super::site::Site;
use super::view::View;
use crate::model::spec::Hook;
use crate::model::{Exit, Instant, Mark, Part, Version};
use crate::rules::reservation::DEFAULT_TTL;
use crate::state::Progress;

const HOLD_RENEWAL: Duration = Duration::from_secs(DEFAULT_TTL.as_secs() / 4);

#[derive(Default)]
pub(super) struct HoldRunner {
    /// The version of the hold, and when it was first seen.
    seen: Option<(Version, Instant)>,
    /// How many resources have been vetted.
    vetted: usize,
    /// The `eligible` command of the next resource has been started.
    vetting: bool,
    veto: Option<String>,
}

impl HoldRunner {
    pub fn prepare(
        &mut self,
        view: View,
        preparation: &mut Preparation,
        site: &mut Site,
    ) -> Option<Progress> {
        let prepared = match preparation.poll(site)? {
            Ok(ports) => self.vet(view, site)?.map(|()| ports.into()),
            Err(reason) => Err(reason.to_owned()),
        };
        if prepared.is_err() {
            site.out.mark(Mark::HoldAbandoned);
        }
        Some(prepared.map_or_else(Progress::Abandoned, Progress::Prepared))
    }

    pub fn renew(&mut self, version: Version, site: &mut Site) -> Option<Progress> {
        let seen = self.seen.filter(|&(seen, _)| seen == version);
        let (_, since) = *self.seen.insert(seen.unwrap_or((version, site.host.now)));
        site.reached(since + HOLD_RENEWAL).then(|| {
            site.out.mark(Mark::HoldRenewedByWorker);
            Progress::StillHolding(version)
        })
    }

    /// Runs each `eligible` hook ahead of time. The start will ask again, but a veto now stops
    /// nothing elsewhere.
    fn vet(&mut self, view: View, site: &mut Site) -> Option<Result<(), String>> {
        while self.veto.is_none() && self.vetted < view.placement.template().resources.len() {
            let Duty { index, resource, partner, .. } = view.duty(self.vetted);
            let part = Part::Hook(index, Hook::Eligible);
            let can_answer = partner.is_some_and(|partner| partner.up) && !is_fenced(partner, site);
            if let Some(command) =
                resource.hook(Hook::Eligible).filter(|_| can_answer || self.vetting)
            {
                self.vetting =
                    self.vetting || site.is_live(part) || site.run(part, Some(resource), command);
                match self.vetting.then(|| site.result(part, resource.start_timeout))?? {
                    Exit::Code(0) | Exit::Fenced => {}
                    exit => {
                        site.out.mark(Mark::TakeoverVetoed);
                        self.veto =
                            Some(format!("the `eligible` command of {} {exit}", resource.id));
                    }
                }
            }
            (self.vetted, self.vetting) = (self.vetted + 1, false);
        }
        Some(self.veto.clone().map_or(Ok(()), Err))
    }
}
