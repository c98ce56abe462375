//! A node's mirrors and transfers, and how they and its instances wait for each other.

use std::collections::{BTreeMap, BTreeSet};

use super::assignments::Assignments;
use super::copier::Copier;
use super::mirror::{Demand, MirrorRunner};
use super::work::Work;
use crate::model::{Instant, Profile, VolumeId, earliest};
use crate::rules::volume::VolumeNews;
use crate::wire::{Effect, Locations, Offer, Outbox, VolumeDuty};

#[derive(Default)]
pub(super) struct Storage {
    pub mirrors: BTreeMap<VolumeId, MirrorRunner>,
    pub copiers: BTreeMap<VolumeId, Copier>,
    offered: BTreeMap<VolumeId, Offer>,
    open: BTreeSet<VolumeId>,
    /// The mirrors that nothing needs any more, and that have yet to be closed.
    closing: BTreeSet<VolumeId>,
}

/// How the node stands.
#[derive(Clone, Copy)]
pub(super) struct Ground<'a> {
    pub profile: &'a Profile,
    pub is_fresh: bool,
    pub has_lease: bool,
    pub has_lapsed: bool,
    pub is_closing: bool,
    pub now: Instant,
}

impl Storage {
    pub fn is_open(&self, id: VolumeId) -> bool {
        self.open.contains(&id)
    }

    pub fn has_all_open(&self, volumes: &Locations) -> bool {
        volumes.values().filter_map(|it| it.mirror).all(|id| self.is_open(id))
    }

    /// An agent that has just started does not know yet which of its mirrors are open.
    pub fn has_seen_all(&self, volumes: &Locations) -> bool {
        volumes.values().filter_map(|it| self.mirrors.get(&it.mirror?)).all(MirrorRunner::is_seen)
    }

    /// An instance counts as stopped only once what it has left in memory is on both copies.
    pub fn is_closing_one_of(&self, volumes: &Locations) -> bool {
        volumes.values().filter_map(|it| it.mirror).any(|id| self.closing.contains(&id))
    }

    pub fn is_closing(&self) -> bool {
        !self.closing.is_empty()
    }

    pub fn is_busy(&self, id: VolumeId) -> bool {
        self.mirrors.get(&id).is_some_and(MirrorRunner::is_busy)
            || self.copiers.get(&id).is_some_and(Copier::is_busy)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let looks = self.mirrors.values().map(MirrorRunner::next_deadline);
        earliest(looks.chain(self.copiers.values().map(Copier::next_deadline)))
    }

    /// Returns what to tell the cluster.
    pub fn poll(
        &mut self,
        assignments: &Assignments,
        work: &mut Work,
        ground: Ground,
        out: &mut Outbox,
    ) -> Vec<(VolumeId, VolumeNews)> {
        let duties = &assignments.duties;
        self.mirrors
            .retain(|id, it| it.is_busy() || duties.get(id).is_some_and(|it| it.mirror.is_some()));
        self.copiers
            .retain(|id, it| it.is_busy() || duties.get(id).is_some_and(|it| it.task.is_some()));
        let (mut all, mut offers) = (Vec::new(), BTreeMap::new());
        let (was_open, was_closing) =
            (std::mem::take(&mut self.open), std::mem::take(&mut self.closing));
        for (&id, duty) in duties {
            let news = self.tend_mirror(
                id,
                duty,
                is_needed(id, duty, assignments, work, ground),
                ground,
                out,
            );
            all.extend(news.into_iter().map(|it| (id, it)));
            let is_there = ground.is_fresh && (duty.mirror.is_none() || self.is_open(id));
            let task = duty.task.filter(|_| is_there).zip(duty.location.data_on(ground.profile));
            offers.extend(task.map(|(it, directory)| {
                (id, Offer { transfer: it.transfer, access: it.access, directory })
            }));
        }
        // A copy whose duty has ended is among these too.
        for &id in was_open
            .symmetric_difference(&self.open)
            .chain(was_closing.symmetric_difference(&self.closing))
        {
            work.touch(assignments.users_of(id));
        }
        if offers != self.offered {
            out.effect(Effect::Offer(offers.clone()));
            self.offered = offers;
        }
        for (&id, duty) in duties.iter().filter(|(_, it)| it.task.is_some()) {
            let task = duty.task.filter(|_| self.offered.contains_key(&id));
            all.extend(
                self.copiers
                    .entry(id)
                    .or_default()
                    .poll(id, task, ground.now, out)
                    .map(|it| (id, it)),
            );
        }
        all
    }

    fn tend_mirror(
        &mut self,
        id: VolumeId,
        duty: &VolumeDuty,
        open: bool,
        ground: Ground,
        out: &mut Outbox,
    ) -> Vec<VolumeNews> {
        let Some((mirror, directory)) = duty.mirror.as_ref().zip(duty.location.on(ground.profile))
        else {
            return Vec::new();
        };
        let Ground { has_lapsed, is_fresh, now, .. } = ground;
        let runner = self.mirrors.entry(id).or_default();
        let (step, news) = runner.poll(
            mirror,
            Demand { open, has_lapsed, is_fresh, is_made: directory.made },
            now,
            out,
        );
        step.into_iter().for_each(|step| {
            out.effect(Effect::Mirror {
                id,
                directory: directory.clone(),
                setup: mirror.setup,
                step,
            });
        });
        self.open.extend((runner.is_open() && mirror.leads).then_some(id));
        self.closing.extend((!open && runner.is_to_close()).then_some(id));
        news
    }
}

fn is_needed(
    id: VolumeId,
    duty: &VolumeDuty,
    assignments: &Assignments,
    work: &Work,
    ground: Ground,
) -> bool {
    let may_begin = ground.has_lease && !ground.is_closing;
    let is_user = |epoch| {
        let is_granted = assignments.placements.get(&epoch).is_some_and(|it| it.is_granted());
        (may_begin && is_granted) || work.trees.of(epoch).next().is_some()
    };
    duty.mirror.is_some()
        && ((may_begin && duty.task.is_some()) || assignments.users_of(id).any(is_user))
}
