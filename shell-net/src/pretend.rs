//! A machine that runs nothing, under the real keeper: every preparation and health check passes,
//! and a tree starts and ends the moment that it is told to.

use std::collections::VecDeque;

use berth_base::clock;
use berth_core::keeper::Keeper;
use berth_core::model::Exit;
use berth_core::{Effect, Input, keeper};
use tokio::sync::mpsc;

const FIRST_FREE_PORT: u16 = 22_000;

/// Returns a function that carries out the effects that concern the machine, and ignores all
/// others. The machine's task ends when the function is dropped.
pub(crate) fn machine(inputs: mpsc::Sender<Input>) -> impl Fn(Effect) {
    let (effects, queued) = mpsc::unbounded_channel();
    tokio::spawn(run(queued, inputs));
    move |effect| _ = effects.send(effect)
}

async fn run(mut effects: mpsc::UnboundedReceiver<Effect>, inputs: mpsc::Sender<Input>) {
    let mut keeper = Keeper::new(clock::now().monotonic);
    let mut answers = keep(&mut keeper, keeper::Input::Attached);
    loop {
        for answer in answers {
            inputs.send(answer).await.ok();
        }
        let next = clock::before(keeper.next_deadline(), effects.recv()).await;
        answers = match next {
            None => keep(&mut keeper, keeper::Input::Timer),
            Some(None) => return,
            Some(Some(Effect::Keeper(order))) => keep(&mut keeper, keeper::Input::Order(order)),
            Some(Some(Effect::Prepare { epoch, revision, .. })) => {
                let ports = revision.spec.template.ports.values().zip(FIRST_FREE_PORT..);
                let ports = ports.map(|(fixed, free)| fixed.unwrap_or(free)).collect();
                vec![Input::Prepared {
                    epoch,
                    result: Ok(ports),
                    declared: Some(Default::default()),
                }]
            }
            Some(Some(Effect::Probe(probe))) => {
                vec![Input::Probed { id: probe.id, result: Ok(()) }]
            }
            Some(Some(_)) => Vec::new(),
        };
    }
}

fn keep(keeper: &mut Keeper, first: keeper::Input) -> Vec<Input> {
    let (mut inputs, mut effects, mut notices) = (VecDeque::from([first]), Vec::new(), Vec::new());
    while let Some(input) = inputs.pop_front() {
        keeper.handle(clock::now().monotonic, input, &mut effects);
        for effect in effects.drain(..) {
            match effect {
                keeper::Effect::Notify(notice) => notices.push(Input::Keeper(notice)),
                keeper::Effect::Spawn(launch) => {
                    inputs.push_back(keeper::Input::Spawned { tree: launch.tree, pid: 2 })
                }
                keeper::Effect::Terminate(tree) | keeper::Effect::Kill(tree) => {
                    inputs.push_back(keeper::Input::Exited { tree, exit: Exit::Code(0) })
                }
                _ => {}
            }
        }
    }
    notices
}
