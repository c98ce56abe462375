//! A cluster of one real core for this crate's tests, with no disk, network or processes.

use std::net::UdpSocket;
use std::path::PathBuf;

use berth_core::consensus::{Stored, Tuning, Write};
use berth_core::keeper::{self, Exit, Keeper};
use berth_core::membership::{Directory, FOUNDER, Founding, Profile, Roles, Settings};
use berth_core::node::{Config, Peer};
use berth_core::placement::{Amounts, ByteCount, MilliCpu};
use berth_core::request::{MAX_WATCH, Reply, Request};
use berth_core::{Effect, Input, Node};

use super::engine::Engine;
use crate::clock;
use crate::handle::Handle;
use crate::identity::{Authority, Identity, hash_token, new_key};
use crate::peer::Peers;

/// Node `n1`, with 4 cores and 8 GiB, whose instances start and stop the moment that they are told
/// to. It returns once the node is ready, and runs until the test's runtime ends.
pub(crate) async fn one_node(admin_token: &str) -> Handle {
    founded_by(&Authority::generate().unwrap(), admin_token).await
}

/// As [`one_node`], under a CA that the test can use too.
pub(crate) async fn founded_by(authority: &Authority, admin_token: &str) -> Handle {
    let (engine, inbox) = Engine::new(founder(admin_token));
    let identity = identity(authority, Peer { id: FOUNDER, is_server: true });
    let dir = PathBuf::from("/nonexistent");
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let handle = Handle {
        id: FOUNDER,
        peers: Peers::new(socket, &identity, inbox.clone(), dir.clone()).unwrap(),
        dir,
        inbox: inbox.clone(),
        leader: engine.leader(),
        ca_fingerprint: identity.ca_fingerprint().unwrap(),
    };
    let answer = move |input| inbox.local.try_send(input).expect("a test's queue has room");
    let mut keeper = Keeper::new(clock::now().monotonic);
    pretend(&mut keeper, keeper::Input::Attached, &answer);
    tokio::spawn(engine.run(Vec::new(), move |effect| match effect {
        Effect::Write(_) => answer(Input::Written(Ok(()))),
        Effect::Compute(job) => answer(Input::Computed(job.run())),
        Effect::Prepare { epoch, revision, .. } => {
            let ports = revision.spec.template.ports.values().zip(22_000..);
            let ports = ports.map(|(fixed, free)| fixed.unwrap_or(free)).collect();
            answer(Input::Prepared { epoch, result: Ok(ports) })
        }
        Effect::Probe(probe) => answer(Input::Probed { id: probe.id, result: Ok(()) }),
        Effect::Keeper(order) => pretend(&mut keeper, keeper::Input::Order(order), &answer),
        _ => {}
    }));
    until_ready(&handle, admin_token).await;
    handle
}

pub(crate) fn identity(authority: &Authority, peer: Peer) -> Identity {
    authority.identity(new_key().unwrap(), peer, [127, 0, 0, 1].into()).unwrap()
}

pub(crate) fn profile() -> Profile {
    let capacity = Amounts { cpu: MilliCpu(4000), memory: ByteCount(8 << 30), disk: ByteCount(0) };
    Profile::new(([127, 0, 0, 1], 7400).into(), capacity)
}

fn founder(admin_token: &str) -> Node {
    let founding = Founding {
        name: "n1".parse().unwrap(),
        roles: Roles { server: true, worker: true, ingress: true },
        profile: profile(),
        settings: Settings::default(),
        admin_token: hash_token(admin_token),
        wall: clock::now().wall,
    };
    let mut stored = Stored::default();
    stored.absorb(Write::founding(founding.clone()).unwrap());
    let config = Config {
        id: FOUNDER,
        name: founding.name,
        profile: founding.profile,
        directory: Directory::default(),
        stored: Some(stored),
        tuning: Tuning::default(),
        seed: 1,
    };
    Node::new(config, clock::now().monotonic).unwrap()
}

fn pretend(keeper: &mut Keeper, input: keeper::Input, answer: &impl Fn(Input)) {
    let mut effects = Vec::new();
    keeper.handle(clock::now().monotonic, input, &mut effects);
    for effect in effects {
        match effect {
            keeper::Effect::Notify(notice) => answer(Input::Keeper(notice)),
            keeper::Effect::Spawn(launch) => {
                pretend(keeper, keeper::Input::Spawned { tree: launch.tree, pid: 2 }, answer)
            }
            keeper::Effect::Terminate(tree) | keeper::Effect::Kill(tree) => {
                pretend(keeper, keeper::Input::Exited { tree, exit: Exit::Code(0) }, answer)
            }
            _ => {}
        }
    }
}

async fn until_ready(handle: &Handle, admin_token: &str) {
    let mut after = Default::default();
    loop {
        let watch = Request::Watch { after, wait: MAX_WATCH };
        let Reply::State(state) = handle.call(hash_token(admin_token), watch).await else {
            panic!("the founder refused its own admin token");
        };
        if state.members().all(|member| member.live_lease().is_some()) {
            return;
        }
        assert!(state.version() > after, "the node never became ready");
        after = state.version();
    }
}
