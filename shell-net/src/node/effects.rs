//! Carries out the core's effects without ever making it wait. What is slow is handed to a task or
//! a thread, which answers with an input.

use std::sync::Arc;

use berth_core::consensus::Write;
use berth_core::membership::Directory;
use berth_core::{Effect, Input};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinSet, spawn_blocking};

use super::data_dir::DataDir;
use super::journal;
use crate::keeper::Link;
use crate::peer::Peers;
use crate::store::Store;

/// The core bounds what it has under way: one write, and few jobs and preparations.
pub(super) struct Effects {
    peers: Peers,
    keeper: Link,
    writes: mpsc::UnboundedSender<Write>,
    chores: mpsc::UnboundedSender<Chore>,
    directory: watch::Sender<Directory>,
}

enum Chore {
    Compute(berth_core::consensus::Job),
    Answer(Input),
}

impl Effects {
    /// What it adds to `tasks` ends when it is dropped.
    pub fn start(
        dir: Arc<DataDir>,
        store: Option<Store>,
        peers: Peers,
        inputs: mpsc::Sender<Input>,
        tasks: &mut JoinSet<()>,
    ) -> Self {
        let keeper = Link::spawn(dir.path.clone(), inputs.clone());
        let (writes, queued_writes) = mpsc::unbounded_channel();
        if let Some(store) = store {
            let (inputs, dir) = (inputs.clone(), dir.clone());
            tasks.spawn_blocking(move || {
                write_all(store, queued_writes, &inputs);
                // The directory stays locked until the store is closed.
                drop(dir);
            });
        }
        let (chores, queued_chores) = mpsc::unbounded_channel();
        tasks.spawn(do_chores(queued_chores, inputs));
        let (directory, newest) = watch::channel(Directory::default());
        tasks.spawn(keep_directory(dir, newest));
        Self { peers, keeper, writes, chores, directory }
    }

    /// A send to a task fails only once that task has ended, which ends the node.
    pub fn carry_out(&self, effect: Effect) {
        match effect {
            Effect::Send { to, message } => self.peers.send(to, message),
            Effect::Write(write) => drop(self.writes.send(write)),
            Effect::Compute(job) => drop(self.chores.send(Chore::Compute(job))),
            // A process needs no preparation.
            Effect::Prepare { epoch, .. } => {
                drop(self.chores.send(Chore::Answer(Input::Prepared { epoch, result: Ok(()) })))
            }
            Effect::Keeper(order) => self.keeper.send(order),
            Effect::Directory(directory) => {
                self.peers.learn(&directory);
                self.directory.send_replace(directory);
            }
            Effect::Event(event) => journal::record(&event),
            Effect::Release(_) | Effect::Mark(_) => {}
            Effect::Reply(..) => unreachable!("the engine delivers replies"),
        }
    }
}

fn write_all(
    mut store: Store,
    mut writes: mpsc::UnboundedReceiver<Write>,
    inputs: &mpsc::Sender<Input>,
) {
    while let Some(write) = writes.blocking_recv() {
        let result = store.write(&write).map_err(|error| format!("{error:#}"));
        let _ = inputs.blocking_send(Input::Written(result));
    }
}

async fn do_chores(mut chores: mpsc::UnboundedReceiver<Chore>, inputs: mpsc::Sender<Input>) {
    let mut jobs = JoinSet::new();
    loop {
        let input = tokio::select! {
            Some(done) = jobs.join_next() => Input::Computed(done.expect("a job does not panic")),
            chore = chores.recv() => match chore {
                Some(Chore::Compute(job)) => {
                    jobs.spawn_blocking(|| job.run());
                    continue;
                }
                Some(Chore::Answer(input)) => input,
                None => return,
            },
        };
        let _ = inputs.send(input).await;
    }
}

async fn keep_directory(dir: Arc<DataDir>, mut newest: watch::Receiver<Directory>) {
    while newest.changed().await.is_ok() {
        let (dir, directory) = (dir.clone(), newest.borrow_and_update().clone());
        if let Ok(Err(error)) = spawn_blocking(move || dir.save_directory(&directory)).await {
            journal::warn(format!("the next start will use older server addresses: {error:#}"));
        }
    }
}
