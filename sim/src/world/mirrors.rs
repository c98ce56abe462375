//! DRBD, as it behaves with protocol C and `resource-and-stonith`. A write waits for the other copy. Each
//! end notices a broken link in its own time, and then holds its writes. Copies that meet compare their
//! generations to find which is to be made like the other.

use std::time::Duration;

use berth_core::Input;
use berth_core::model::{ByteCount, VolumeId};
use berth_core::wire::{MirrorDisk, MirrorLink, MirrorSetup, MirrorSight, MirrorStep};

use super::data::{Place, Write, Writes};
use super::{World, WorldMark};

const TICK: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct MirrorCopy {
    pub writes: Writes,
    /// It is `Good`, `Outdated` or `Partial`, and this outlasts a power cut, like all up to `kernel`.
    disk: MirrorDisk,
    /// A copy begins a generation whenever it goes on without the other.
    generations: Vec<u64>,
    /// It was writable when it went down, so the other may lack its last writes.
    is_unclean: bool,
    /// It knows that the other is not up to date.
    other_is_old: bool,
    size: ByteCount,
    device_size: ByteCount,
    kernel: Option<Device>,
    /// Steps wait for each other, whichever process began them.
    busy_until: Duration,
}

#[derive(Default)]
struct Device {
    is_writable: bool,
    is_mounted: bool,
    is_held: bool,
    has_failed: bool,
    link: Option<Link>,
    waiting: Vec<Write>,
}

struct Link {
    setup: MirrorSetup,
    discards: bool,
    session: Option<Session>,
}

#[derive(Clone, Copy)]
struct Session {
    number: u64,
    /// When a resync of this copy ends.
    synced_at: Option<Duration>,
    /// What this end last heard of the other.
    other_is_good: bool,
    other_is_writable: bool,
    /// How long the other may be silent, and how long it has been.
    patience: Duration,
    silence: Duration,
}

impl MirrorCopy {
    pub fn is_good(&self) -> bool {
        self.disk == MirrorDisk::Good && self.kernel.as_ref().is_none_or(|it| !it.has_failed)
    }

    /// Whether it is of some one moment.
    pub fn is_whole(&self) -> bool {
        self.disk != MirrorDisk::Partial
    }

    /// Whether each has gone on without the other.
    pub fn has_split_from(&self, other: &Self) -> bool {
        !self.generations.starts_with(&other.generations)
            && !other.generations.starts_with(&self.generations)
    }

    pub(super) fn mounted(&self) -> Option<&Writes> {
        self.kernel.as_ref()?.is_mounted.then_some(&self.writes)
    }

    fn session(&self) -> Option<Session> {
        self.kernel.as_ref()?.link.as_ref()?.session
    }

    fn device(&mut self) -> &mut Device {
        self.kernel.as_mut().expect("it is attached")
    }

    fn link(&mut self) -> &mut Link {
        self.device().link.as_mut().expect("it has a link")
    }

    fn go_down(&mut self) {
        self.is_unclean |= self.kernel.take().is_some_and(|it| it.is_writable);
    }

    fn sight(&self, setup: &MirrorSetup) -> MirrorSight {
        let has_room = self.size >= setup.size;
        let Some(device) = &self.kernel else {
            return MirrorSight { has_room, ..MirrorSight::default() };
        };
        let link = match &device.link {
            None => MirrorLink::Off,
            Some(link) if (link.setup.own, link.setup.other) != (setup.own, setup.other) => {
                MirrorLink::Astray
            }
            Some(Link { session: None, .. }) => MirrorLink::Seeking,
            Some(Link { session: Some(it), .. }) if it.other_is_good && self.is_good() => {
                MirrorLink::InStep
            }
            Some(_) => MirrorLink::Syncing,
        };
        MirrorSight {
            disk: if device.has_failed { MirrorDisk::Failed } else { self.disk },
            link,
            is_writable: device.is_writable,
            is_mounted: device.is_mounted,
            is_held: device.is_held,
            other_is_writable: self.session().is_some_and(|it| it.other_is_writable),
            has_room,
            is_grown: self.device_size >= setup.size,
            left: ByteCount::default(),
        }
    }
}

impl World {
    /// The step is taken even if the node dies meanwhile, as a program that it has started would.
    pub(super) fn take_mirror_step(
        &mut self,
        machine: usize,
        id: VolumeId,
        path: String,
        setup: MirrorSetup,
        step: MirrorStep,
    ) {
        let (place, pid) = ((machine, path), self.node_mut(machine).pid);
        let work = match step {
            MirrorStep::Look => self.millis(0..=3),
            _ => self.millis(5..=200) + self.machines[machine].health.driver_delay / 4,
        };
        let due =
            self.data.mirrors.get(&place).map_or(self.now, |it| it.busy_until.max(self.now)) + work;
        self.data.mirrors.entry(place.clone()).and_modify(|it| it.busy_until = due);
        let boots = self.machines[machine].power_cuts;
        self.after(due - self.now, move |world| {
            let host = &world.machines[machine];
            let is_orphan = host.node.as_ref().is_none_or(|it| it.pid != pid);
            if host.power_cuts != boots
                || (is_orphan && matches!(step, MirrorStep::Make { .. } | MirrorStep::Look))
            {
                return;
            }
            let result = match host.health.driver_fails
                && !matches!(step, MirrorStep::Look | MirrorStep::Drop)
            {
                true => Err("the driver failed"),
                false => world.step_mirror(&place, setup, step),
            };
            if is_orphan {
                world.trace.mark(WorldMark::MirrorStepOutlivedNode);
            }
            let missing = MirrorSight { disk: MirrorDisk::Missing, ..MirrorSight::default() };
            let sight = world.data.mirrors.get(&place).map_or(missing, |it| it.sight(&setup));
            let input = Input::Mirrored { id, result: result.map_err(str::to_owned), sight };
            world.post(pid, world.now, move |world| world.handle_node(machine, input));
        });
    }

    pub(super) fn cut_power_to_mirrors(&mut self, machine: usize) {
        self.machines[machine].power_cuts += 1;
        for (_, copy) in self.data.mirrors.iter_mut().filter(|(place, _)| place.0 == machine) {
            copy.go_down();
            copy.busy_until = Duration::ZERO;
        }
    }

    /// A program whose file system has gone gets an error, and writes no more.
    pub(super) fn write_to_mirror(&mut self, place: &Place, write: Write) {
        if let Some(copy) = self.data.mirrors.get_mut(place).filter(|it| it.mounted().is_some()) {
            copy.writes.insert(write.number);
            copy.device().waiting.push(write);
            self.pass_writes(place);
        }
    }

    /// Makes the mounted copy have just these writes. Returns `None` if they would have to wait.
    pub(super) fn fill_mirror(&mut self, place: &Place, writes: Writes) -> Option<()> {
        let other = self.may_write(place)?;
        for place in other.iter().chain([place]) {
            self.copy_at(place).writes = writes.clone();
        }
        Some(())
    }

    fn step_mirror(
        &mut self,
        place: &Place,
        setup: MirrorSetup,
        step: MirrorStep,
    ) -> Result<(), &'static str> {
        let (generation, other) = (self.data.next_number(), self.partner(place));
        let other = other
            .map(|it| &self.data.mirrors[&it])
            .map(|it| (it.size, it.kernel.as_ref().is_some_and(|it| it.is_writable)));
        let Some(copy) = self.data.mirrors.get_mut(place) else {
            return match step {
                MirrorStep::Make { is_first } => {
                    self.make_mirror(place, setup.size, is_first.then_some(generation));
                    Ok(())
                }
                MirrorStep::Look => Ok(()),
                _ => Err("it has no files"),
            };
        };
        match (step, &mut copy.kernel) {
            (MirrorStep::Look, _) => {}
            (MirrorStep::Drop, _) => copy.go_down(),
            (MirrorStep::Attach, None) if self.machines[place.0].health.mirrors_fail => {
                return Err("its disk cannot be read");
            }
            (MirrorStep::Attach, None) => copy.kernel = Some(Device::default()),
            (MirrorStep::Make { .. } | MirrorStep::Attach, _) | (_, None) => {
                return Err("it is not as the step needs it");
            }
            (MirrorStep::Connect { .. }, Some(Device { link: Some(_), .. })) => {
                return Err("it has a link");
            }
            (MirrorStep::Connect { discards }, Some(device)) => {
                device.link = Some(Link { setup, discards, session: None })
            }
            (MirrorStep::Disconnect, _) => {
                self.break_link(place);
                self.copy_at(place).device().link = None;
            }
            (MirrorStep::Open { .. }, Some(device @ Device { is_writable: true, .. })) => {
                device.is_mounted = true
            }
            (MirrorStep::Open { alone, forced }, Some(device)) => {
                device.link.take_if(|_| alone);
                let may = if copy.session().is_some() {
                    other.is_some_and(|(_, is_writable)| !is_writable)
                } else {
                    alone || copy.other_is_old
                };
                if !(may && (copy.is_good() || (forced && copy.disk == MirrorDisk::Outdated))) {
                    return Err("DRBD refuses to make it writable");
                }
                if copy.session().is_none() {
                    copy.generations.push(generation);
                    copy.other_is_old = true;
                }
                copy.disk = MirrorDisk::Good;
                (copy.device().is_writable, copy.device().is_mounted) = (true, true);
            }
            (MirrorStep::Resume, Some(device)) => {
                if std::mem::take(&mut device.is_held) {
                    copy.generations.push(generation);
                }
                self.pass_writes(place);
            }
            (MirrorStep::Close, Some(device))
                if device.is_held || !(device.waiting.is_empty() || device.has_failed) =>
            {
                return Err("its writes are held");
            }
            (MirrorStep::Close, Some(device)) => {
                // Writes that have no disk to go to end in errors.
                device.waiting.clear();
                (device.is_writable, device.is_mounted) = (false, false)
            }
            (MirrorStep::Grow { .. }, _) => {
                copy.size = copy.size.max(setup.size);
                copy.device_size = other.map_or(copy.device_size, |(size, _)| size.min(copy.size));
            }
        }
        Ok(())
    }

    fn make_mirror(&mut self, place: &Place, size: ByteCount, generation: Option<u64>) {
        let disk = if generation.is_some() { MirrorDisk::Good } else { MirrorDisk::Partial };
        let copy = MirrorCopy {
            disk,
            generations: Vec::from_iter(generation),
            size,
            device_size: size,
            ..Default::default()
        };
        self.machines[place.0].directories.insert(place.1.clone());
        self.data.mirrors.insert(place.clone(), copy);
        if !std::mem::replace(&mut self.data.is_ticking, true) {
            self.after(TICK, Self::tick_mirrors);
        }
    }

    fn tick_mirrors(&mut self) {
        for place in Vec::from_iter(
            self.data
                .mirrors
                .iter()
                .filter(|(_, it)| it.kernel.is_some())
                .map(|(at, _)| at.clone()),
        ) {
            if self.machines[place.0].health.mirrors_fail {
                let copy = self.copy_at(&place);
                (copy.disk, copy.device().has_failed) = (MirrorDisk::Partial, true);
            }
            match (self.data.mirrors[&place].session(), self.partner(&place)) {
                (None, _) => self.seek(&place),
                (Some(session), Some(other)) => self.hear_partner(&place, &other, session),
                (Some(session), None) if session.silence >= session.patience => {
                    self.break_link(&place)
                }
                (Some(session), None) => {
                    self.copy_at(&place).link().session =
                        Some(Session { silence: session.silence + TICK, ..session })
                }
            }
            self.pass_writes(&place);
        }
        self.data.is_ticking = !self.data.mirrors.is_empty();
        if self.data.is_ticking {
            self.after(TICK, Self::tick_mirrors);
        }
    }

    fn hear_partner(&mut self, place: &Place, other: &Place, mut session: Session) {
        let (now, theirs) = (self.now, &self.data.mirrors[other]);
        session.silence = Duration::ZERO;
        (session.other_is_good, session.other_is_writable) =
            (theirs.is_good(), theirs.kernel.as_ref().is_some_and(|it| it.is_writable));
        let synced = session.synced_at.take_if(|at| *at <= now && theirs.is_good());
        let source = synced.map(|_| (theirs.writes.clone(), theirs.generations.clone()));
        let copy = self.copy_at(place);
        copy.link().session = Some(session);
        copy.other_is_old = !session.other_is_good;
        match source.filter(|_| !copy.device().has_failed) {
            Some(source) => {
                ((copy.writes, copy.generations), copy.disk, copy.is_unclean) =
                    (source, MirrorDisk::Good, false);
                let theirs = self.copy_at(other);
                (theirs.is_unclean, theirs.other_is_old) = (false, false);
                theirs.link().session.iter_mut().for_each(|it| it.other_is_good = true);
                self.trace.mark(WorldMark::MirrorsResynced);
            }
            None if session.synced_at.is_some() => copy.disk = MirrorDisk::Partial,
            None => {}
        }
    }

    /// Writes are held only if the other copy may think itself up to date.
    fn break_link(&mut self, place: &Place) {
        let generation = self.data.next_number();
        let copy = self.copy_at(place);
        let Some(session) = copy.device().link.as_mut().and_then(|it| it.session.take()) else {
            return;
        };
        match copy.device().is_writable {
            true if session.other_is_good => copy.device().is_held = true,
            true => copy.generations.push(generation),
            false => {}
        }
    }

    fn seek(&mut self, place: &Place) {
        let seeking = |copy: &MirrorCopy| {
            let link = copy.kernel.as_ref().filter(|it| !it.has_failed)?.link.as_ref()?;
            link.session.is_none().then_some((link.setup, link.discards))
        };
        let Some((own, discards)) = seeking(&self.data.mirrors[place]) else { return };
        let found = self.data.mirrors.iter().find_map(|(other, copy)| {
            let (theirs, yields) = seeking(copy)?;
            let is_pair = (theirs.secret, Some(theirs.own), theirs.other)
                == (own.secret, own.other, Some(own.own));
            (is_pair && self.can_mirror(place.0, other.0)).then(|| (other.clone(), yields))
        });
        if let Some((other, yields)) = found.filter(|_| self.chance(25)) {
            self.join_copies([place, &other], [discards, yields]);
        }
    }

    fn join_copies(&mut self, places: [&Place; 2], discards: [bool; 2]) {
        let copies = places.map(|place| &self.data.mirrors[place]);
        let is_split = copies[0].has_split_from(copies[1]) && copies.iter().all(|it| it.is_whole());
        let rank = |end: usize| {
            let copy = copies[end];
            let is_writable = copy.kernel.as_ref().is_some_and(|it| it.is_writable);
            (
                copy.is_whole(),
                is_split && !discards[end],
                copy.generations.len(),
                copy.disk == MirrorDisk::Good,
                is_writable && copies[1 - end].is_unclean,
                copy.is_unclean,
            )
        };
        let differ = rank(0) != rank(1) || copies.iter().any(|it| it.is_unclean);
        let target = differ.then(|| usize::from(rank(1) < rank(0)));
        let is_refused = (is_split && discards[0] == discards[1])
            || target
                .is_some_and(|end| copies[end].kernel.as_ref().is_some_and(|it| it.is_writable))
            || copies.iter().all(|it| it.kernel.as_ref().is_some_and(|it| it.is_writable));
        let goods = [0, 1].map(|end| copies[end].is_good() && target != Some(end));
        if is_split {
            self.trace.mark(WorldMark::MirrorsSplit);
        }
        let (number, synced_at) = (self.data.next_number(), self.now + self.millis(100..=3000));
        for (end, place) in places.into_iter().enumerate() {
            let (patience, synced_at) =
                (self.millis(0..=4000), (target == Some(end)).then_some(synced_at));
            let copy = self.copy_at(place);
            if is_refused {
                copy.device().link = None;
                continue;
            }
            let session = Session {
                number,
                synced_at,
                other_is_good: goods[1 - end],
                other_is_writable: false,
                patience,
                silence: Duration::ZERO,
            };
            (copy.link().session, copy.link().discards, copy.device().is_held) =
                (Some(session), false, false);
            if synced_at.is_some() && copy.is_whole() {
                copy.disk = MirrorDisk::Outdated;
            }
        }
    }

    fn pass_writes(&mut self, place: &Place) {
        let Some(other) = self.may_write(place) else { return };
        let waiting = std::mem::take(&mut self.copy_at(place).device().waiting);
        other.iter().for_each(|other| {
            self.copy_at(other).writes.extend(waiting.iter().map(|it| it.number))
        });
        waiting.into_iter().for_each(|write| self.acknowledge(place.0, write));
    }

    /// Whether a write is done at once, and the other copy if that gets it too.
    fn may_write(&self, place: &Place) -> Option<Option<Place>> {
        let (copy, other) = (
            self.data.mirrors.get(place).filter(|it| it.mounted().is_some())?,
            self.partner(place),
        );
        let waits = copy.kernel.as_ref()?.is_held || (copy.session().is_some() && other.is_none());
        let has_disk =
            copy.is_good() || other.as_ref().is_some_and(|it| self.data.mirrors[it].is_good());
        (has_disk && (!waits || self.machines[place.0].health.mirrors_lie)).then_some(other)
    }

    /// The copy at the other end of a link that carries just now.
    fn partner(&self, place: &Place) -> Option<Place> {
        let number = self.data.mirrors.get(place)?.session()?.number;
        let mut others = self
            .data
            .mirrors
            .iter()
            .filter(|(other, _)| *other != place && self.can_mirror(place.0, other.0));
        others
            .find(|(_, it)| it.session().is_some_and(|it| it.number == number))
            .map(|(other, _)| other.clone())
    }

    fn can_mirror(&self, one: usize, other: usize) -> bool {
        self.faults.are_linked(one, other, self.now)
            && [one, other].iter().all(|&it| !self.machines[it].health.mirrors_cut)
    }

    fn copy_at(&mut self, place: &Place) -> &mut MirrorCopy {
        self.data.mirrors.get_mut(place).expect("it was just there")
    }
}
