//! An instance's part in a standby resource. The node's standby runs the resource; the instance
//! vets it, promotes it and demotes it. From before the promotion until after the demotion, the
//! resource's tree is fenced, so one that is not fenced is surely not promoted.

use std::time::Duration;

use super::site::Site;
use crate::keeper::Order;
use crate::model::spec::{Hook, Resource};
use crate::model::{Exit, Mark, Part, TreeId};

/// The resource as this node's standby has it.
#[derive(Clone, Copy)]
pub(super) struct Partner {
    pub tree: TreeId,
    pub up: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum RoleRunner {
    #[default]
    Waiting,
    Vetting,
    Promoting,
    Promoted,
    Demoting,
    /// The resource has no `demote` hook or that failed, so only its death ends its promotion.
    Killing,
}

pub(super) fn is_fenced(partner: Option<Partner>, site: &Site) -> bool {
    partner.and_then(|partner| site.trees.get(partner.tree)).is_some_and(|tree| tree.fenced)
}

impl RoleRunner {
    /// Whether no promotion has begun.
    pub fn is_undecided(self) -> bool {
        matches!(self, Self::Waiting | Self::Vetting)
    }

    /// Vets and promotes the resource. Returns whether it is promoted yet, or why it will not be.
    pub fn take(
        &mut self,
        index: u8,
        resource: &Resource,
        partner: Option<Partner>,
        site: &mut Site,
    ) -> Result<bool, Exit> {
        let up = partner.filter(|partner| partner.up);
        let explain = |hook, exit: &Exit| match hook {
            Hook::Promote => resource.driver.explain(exit),
            _ => exit.to_string(),
        };
        let failed = |hook, exit| match exit {
            Exit::Fenced => Exit::Fenced,
            exit => Exit::NotStarted(format!("its `{hook}` command {}", explain(hook, &exit))),
        };
        let hook = match *self {
            Self::Vetting => Hook::Eligible,
            _ => Hook::Promote,
        };
        match (*self, up, resource.hook(Hook::Eligible)) {
            (Self::Waiting, None, _) => {}
            (Self::Waiting, Some(_), Some(command)) => {
                if site.run(Part::Hook(index, Hook::Eligible), Some(resource), command) {
                    *self = Self::Vetting;
                }
            }
            (Self::Waiting, Some(partner), None) => self.promote(index, resource, partner, site),
            (Self::Vetting | Self::Promoting, ..) => match site
                .result(Part::Hook(index, hook), resource.start_timeout)
            {
                None => {}
                Some(Exit::Code(0)) if hook == Hook::Promote => *self = Self::Promoted,
                Some(Exit::Code(0)) => {
                    *self = Self::Waiting;
                    up.into_iter().for_each(|partner| self.promote(index, resource, partner, site));
                }
                Some(exit) => return Err(failed(hook, exit)),
            },
            (Self::Promoted | Self::Demoting | Self::Killing, ..) => {}
        }
        let stands = match resource.hook(Hook::Promote) {
            Some(_) => is_fenced(partner, site),
            None => up.is_some(),
        };
        match *self {
            Self::Promoted if !stands => Err(Exit::Unhealthy("its standby went down".to_owned())),
            role => Ok(role == Self::Promoted),
        }
    }

    /// Demotes the resource. Returns true once it is not promoted, and no command could make it so.
    pub fn give_up(
        &mut self,
        index: u8,
        resource: &Resource,
        partner: Option<Partner>,
        site: &mut Site,
    ) -> bool {
        let mut stop = |hook| site.stop(site.id(Part::Hook(index, hook)), Duration::ZERO);
        if !(stop(Hook::Eligible) & stop(Hook::Promote)) {
            return false;
        }
        let demote = Part::Hook(index, Hook::Demote);
        let promoted = partner.filter(|_| is_fenced(partner, site));
        let Some(Partner { tree, .. }) = promoted else {
            *self = Self::Waiting;
            return site.stop(site.id(demote), Duration::ZERO);
        };
        let Some(command) = resource.hook(Hook::Demote) else {
            // With no hook, the resource is stopped. Its standby starts it afresh, and does not
            // count that as a failure.
            *self = Self::Killing;
            site.end(tree, resource.stop_timeout, Exit::Interrupted);
            return false;
        };
        if !matches!(self, Self::Demoting | Self::Killing)
            && (site.is_live(demote) || site.run(demote, Some(resource), command))
        {
            *self = Self::Demoting;
        }
        if *self == Self::Demoting {
            match site.result(demote, resource.stop_timeout) {
                None => {}
                Some(Exit::Code(0)) => {
                    site.trees.get_mut(tree).into_iter().for_each(|tree| tree.fenced = false);
                    site.out.order(Order::Unfence(tree));
                    *self = Self::Waiting;
                    return true;
                }
                Some(_) => {
                    site.out.mark(Mark::KilledForFailedDemotion);
                    *self = Self::Killing;
                }
            }
        }
        if *self == Self::Killing {
            site.stop(tree, resource.stop_timeout);
        }
        false
    }

    fn promote(&mut self, index: u8, resource: &Resource, partner: Partner, site: &mut Site) {
        let part = Part::Hook(index, Hook::Promote);
        let Some(command) = resource.hook(Hook::Promote) else {
            return *self = Self::Promoted;
        };
        if let Some(lease) = site.host.lease.filter(|_| !site.is_live(part))
            && let Some(tree) = site.trees.get_mut(partner.tree)
        {
            tree.fenced = true;
            site.out.order(Order::Fence { tree: partner.tree, lease });
            site.run(part, Some(resource), command);
            *self = Self::Promoting;
        }
    }
}
