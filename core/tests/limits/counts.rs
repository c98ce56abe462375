//! How many of a thing a cluster may have.

use std::net::Ipv4Addr;

use berth_core::model::spec::{IpRequest, Route};
use berth_core::model::{ByteCount, Cipher, Pool, Rights};
use berth_core::rules::access::NewApiToken;
use berth_core::rules::membership::NewJoinToken;
use berth_core::rules::routing::RoutingChange;
use berth_core::rules::secret::NewSecret;
use berth_core::state::routing::IpPool;
use berth_core::testing::{Bench, Pretend};
use berth_core::wire::Change;

use crate::{ADMIN, apply, bench, edge, flex, group, hash, name, one, word};

/// Makes the things from 1 to `most`, and the next is refused with `limit` in the message.
#[track_caller]
fn fill(bench: &mut Bench, most: usize, limit: &str, make: impl Fn(usize) -> Change) {
    (1..most).for_each(|number| _ = bench.change(make(number)).unwrap());
    edge(most, limit, |number| bench.change(make(number)));
}

fn ip_pool(number: usize) -> Change {
    let ip = Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 0).to_bits() + number as u32).into();
    let pool = IpPool { first: ip, last: ip, prefix: 16, interface: "eth0".to_owned() };
    Change::Routing(RoutingChange::SetIpPool(word(format!("p{number}")), Some(pool)))
}

#[test]
fn join_tokens_run_out() {
    let token = |number| Change::CreateJoinToken(NewJoinToken::new(hash(number)));
    fill(&mut bench(&[1]), 20_000, "20000 join tokens", token);
}

#[test]
fn api_tokens_run_out() {
    // The founder's is one of them.
    fill(&mut bench(&[1]), 9999, "10000 API tokens", |number| {
        let (hash, name) = (hash(number), word(format!("t{number}")));
        let new = NewApiToken { hash, name, rights: Rights::ALL, ttl: None, maker: ADMIN };
        Change::CreateApiToken(new.into())
    });
}

#[test]
fn secrets_run_out_and_one_can_still_be_changed() {
    let mut bench = bench(&[1]);
    let keyring = bench.state().keyring();
    let (generation, sealed) = (keyring.generation, Pretend::default().seal(keyring.public, b"a"));
    let set = |number| {
        let (name, sealed) = (name(format!("s{number}")), sealed.clone());
        Change::SetSecret(NewSecret { name, generation, sealed, fingerprint: 0 }.into())
    };
    fill(&mut bench, 10_000, "10000 secrets", set);
    bench.change(set(1)).unwrap();
}

#[test]
fn shared_pools_run_out() {
    fill(&mut bench(&[1]), 1000, "1000 shared pools", |number| {
        let pool = Pool { class: word("disk"), size: ByteCount(1), path: format!("/p{number}") };
        Change::PutPool(word(format!("p{number}")), pool.into())
    });
}

#[test]
fn ip_pools_and_leases_run_out() {
    let mut bench = bench(&[1]);
    fill(&mut bench, 1000, "1000 pools", ip_pool);
    fill(&mut bench, 1000, "1000 IP leases", |number| {
        let (pool, sharing_key) = (Some(word("p1")), Some(word("all")));
        let ip = Some(IpRequest { pool, port: number as u16, sharing_key });
        let mut spec = flex(format!("w{number}"), 0);
        spec.template.ports.insert(word("main"), None);
        spec.routes.insert(word("main"), Route { ip, ..Route::default() });
        apply([spec])
    });
}

#[test]
fn the_blocklist_fills() {
    fill(&mut bench(&[1]), 10_000, "10000 entries", |number| {
        let add = vec![word(format!("h{number}.test"))];
        Change::Routing(RoutingChange::EditBlocklist { add, remove: Vec::new() })
    });
}

#[test]
fn the_queue_fills() {
    let mut bench = bench(&[1]);
    bench.change(apply([flex("all", 10)])).unwrap();
    fill(&mut bench, 1000, "1000 groups", |number| {
        Change::ApplyOrQueue(group([one(format!("w{number}"))]))
    });
}

#[test]
fn a_node_takes_only_so_many_instances_however_small() {
    edge(1000, "hold 1000", |replicas| bench(&[1000]).change(apply([flex("web", replicas)])));
}
