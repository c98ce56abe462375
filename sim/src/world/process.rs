//! Simulated processes. Each is a madsim node with one task, which runs its mail as it falls due.
//! madsim keeps the time, picks the order of tasks by the seed, and pauses and kills them.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::{Mutex, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use madsim::runtime::Handle;
use madsim::time::TimeHandle;

use super::World;
use crate::rule::Rule;

/// The process that runs all that no fault can stop: kernels, disks, clients and the faults
/// themselves.
const ENVIRONMENT: Pid = Pid(0);

/// The number of a simulated process, which is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Pid(usize);

type Mail = Box<dyn FnOnce(&mut World) + Send>;

pub(super) struct Processes {
    world: Weak<Mutex<World>>,
    time: TimeHandle,
    all: Vec<Option<Process>>,
    posted: u64,
}

struct Process {
    node: madsim::task::NodeId,
    mail: BTreeMap<(Duration, u64), Mail>,
    waker: Option<Waker>,
    /// When madsim will wake the process, the earliest last. madsim's timers cannot be cancelled.
    alarms: Vec<Duration>,
}

impl Processes {
    pub fn new(world: Weak<Mutex<World>>) -> Self {
        let mut processes = Self { world, time: TimeHandle::current(), all: Vec::new(), posted: 0 };
        processes.spawn();
        processes
    }

    pub fn spawn(&mut self) -> Pid {
        let (pid, world) = (Pid(self.all.len()), self.world.clone());
        let node = Handle::current().create_node().build();
        node.spawn(poll_fn(move |context| {
            if let Some(world) = world.upgrade() {
                world.lock().expect("panics are caught").serve(pid, context.waker());
            }
            Poll::<()>::Pending
        }));
        let process =
            Process { node: node.id(), mail: BTreeMap::new(), waker: None, alarms: Vec::new() };
        self.all.push(Some(process));
        pid
    }

    pub fn kill(&mut self, pid: Pid) {
        if let Some(process) = self.all[pid.0].take() {
            Handle::current().kill(process.node);
        }
    }

    pub fn set_paused(&mut self, pid: Pid, paused: bool) {
        match (&self.all[pid.0], paused) {
            (Some(process), true) => Handle::current().pause(process.node),
            (Some(process), false) => Handle::current().resume(process.node),
            (None, _) => {}
        }
    }
}

impl Process {
    fn set_alarm(&mut self, time: &TimeHandle, now: Duration) {
        if let (Some(waker), Some((&(due, _), _))) = (&self.waker, self.mail.first_key_value())
            && self.alarms.last().is_none_or(|&alarm| due < alarm)
        {
            self.alarms.push(due);
            let sleep = pin!(time.sleep(due.saturating_sub(now)));
            let _ = sleep.poll(&mut Context::from_waker(waker));
        }
    }
}

impl World {
    pub fn read_time(&mut self) {
        self.now = self.processes.time.elapsed();
    }

    /// Kills every process, since madsim frees a node only once it has been killed.
    pub fn end(&mut self) {
        (0..self.processes.all.len()).for_each(|pid| self.processes.kill(Pid(pid)));
    }

    /// Has the process run `mail` at `due`, or as soon after as it runs. A dead process runs
    /// nothing.
    pub(super) fn post(
        &mut self,
        pid: Pid,
        due: Duration,
        mail: impl FnOnce(&mut World) + Send + 'static,
    ) {
        let processes = &mut self.processes;
        if let Some(process) = &mut processes.all[pid.0] {
            processes.posted += 1;
            // Time must pass, or a deadline that stays in the past would hang the run.
            let due = due.max(self.now + Duration::from_nanos(1));
            process.mail.insert((due, processes.posted), Box::new(mail));
            process.set_alarm(&processes.time, self.now);
        }
    }

    /// Posts `mail` ahead of all that piled up while the process was paused.
    pub(super) fn post_first(&mut self, pid: Pid, mail: impl FnOnce(&mut World) + Send + 'static) {
        if let Some(process) = &mut self.processes.all[pid.0] {
            process.mail.insert((Duration::ZERO, 0), Box::new(mail));
            process.set_alarm(&self.processes.time, self.now);
        }
    }

    pub(super) fn after(&mut self, delay: Duration, act: impl FnOnce(&mut World) + Send + 'static) {
        self.post(ENVIRONMENT, self.now + delay, act);
    }

    fn serve(&mut self, pid: Pid, waker: &Waker) {
        self.read_time();
        let now = self.now;
        while self.violation.is_none()
            && let Some(process) = &mut self.processes.all[pid.0]
        {
            let Some(entry) = process.mail.first_entry().filter(|entry| entry.key().0 <= now)
            else {
                process.waker.get_or_insert_with(|| waker.clone());
                while process.alarms.pop_if(|alarm| *alarm <= now).is_some() {}
                return process.set_alarm(&self.processes.time, now);
            };
            let mail = entry.remove();
            self.trace.mix(&(now.as_nanos() as u64, pid.0 as u32));
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| mail(self))) {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic");
                self.judge(Rule::Panic, Err(text.to_owned()));
            }
        }
    }
}
