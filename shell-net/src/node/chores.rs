//! Slow work that the core asks for. Each piece runs beside the others, and may answer with an
//! input. A piece that panics ends the node.

use std::collections::BTreeMap;

use berth_base::blocking::on_thread;
use berth_core::Input;
use berth_core::model::Epoch;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot::error::TryRecvError;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

type Chore = BoxFuture<'static, Option<Input>>;

pub(super) struct Chores {
    queue: mpsc::UnboundedSender<Chore>,
    /// Each channel closes when the latest chore of its epoch is done.
    latest: BTreeMap<Epoch, oneshot::Receiver<()>>,
}

impl Chores {
    /// Adds the task that runs chores to `tasks`. That task ends when this value is dropped.
    pub fn start(inputs: mpsc::Sender<Input>, tasks: &mut JoinSet<()>) -> Self {
        let (queue, queued) = mpsc::unbounded_channel();
        tasks.spawn(run_all(queued, inputs));
        Self { queue, latest: BTreeMap::new() }
    }

    pub fn run(&self, chore: impl Future<Output = Input> + Send + 'static) {
        self.queue.send(chore.map(Some).boxed()).ok();
    }

    pub fn on_thread(&self, work: impl FnOnce() -> Option<Input> + Send + 'static) {
        self.queue.send(on_thread(work).boxed()).ok();
    }

    /// Runs work on a thread, once the epoch's earlier chores are done. A chore that hangs holds up
    /// no other epoch.
    pub fn in_turn(&mut self, epoch: Epoch, work: impl FnOnce() -> Option<Input> + Send + 'static) {
        self.latest.retain(|_, done| done.try_recv() == Err(TryRecvError::Empty));
        let (running, done) = oneshot::channel();
        let earlier = self.latest.insert(epoch, done);
        let chore = async move {
            let _running = running;
            if let Some(earlier) = earlier {
                earlier.await.ok();
            }
            on_thread(work).await
        };
        self.queue.send(chore.boxed()).ok();
    }
}

async fn run_all(mut queued: mpsc::UnboundedReceiver<Chore>, inputs: mpsc::Sender<Input>) {
    let mut running = JoinSet::<Option<Input>>::new();
    loop {
        tokio::select! {
            Some(done) = running.join_next() => {
                if let Some(input) = done.expect("a chore does not panic") {
                    inputs.send(input).await.ok();
                }
            }
            chore = queued.recv() => match chore {
                Some(chore) => _ = running.spawn(chore),
                None => return,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_stuck_chore_holds_up_its_own_epoch_and_no_other() {
        let ((inputs, mut answers), mut tasks) = (mpsc::channel(4), JoinSet::new());
        let mut chores = Chores::start(inputs, &mut tasks);
        let named = |name: &str| Some(Input::Written(Err(name.to_owned())));
        let (go_on, stuck) = std::sync::mpsc::channel();
        chores.in_turn(Epoch(1), move || stuck.recv().ok().and(named("prepare")));
        chores.in_turn(Epoch(1), move || named("release"));
        chores.in_turn(Epoch(2), move || named("other"));
        let mut next = async || match answers.recv().await {
            Some(Input::Written(Err(name))) => name,
            other => panic!("{other:?}"),
        };
        assert_eq!(next().await, "other");
        go_on.send(()).unwrap();
        assert_eq!([next().await, next().await], ["prepare", "release"]);
    }
}
