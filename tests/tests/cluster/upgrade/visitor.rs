//! A client that keeps asking each node's proxy for a hostname. It leaves a node alone only while
//! that is restarted, as a load balancer would.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread;
use std::time::Duration;

use berth_tests::{Cluster, http, wait_until};

use crate::traffic::origin;

const HOSTNAME: &str = "shop.test";
const REPLICAS: usize = 3;
const PAUSE: Duration = Duration::from_millis(50);

/// Its thread ends when it is dropped.
pub struct Visitor {
    proxies: BTreeMap<String, SocketAddr>,
    visits: Arc<Mutex<Visits>>,
}

#[derive(Default)]
struct Visits {
    /// The proxies that must answer.
    open: BTreeSet<SocketAddr>,
    rounds: u64,
    /// The slot and the epoch of each instance that has answered.
    servers: BTreeSet<String>,
    failures: Vec<String>,
}

impl Visitor {
    /// Starts the hostname's fenced instances, and then the visits.
    pub fn start(cluster: &Cluster, proxies: BTreeMap<String, SocketAddr>) -> Self {
        let keys = format!("replicas = {REPLICAS}\non_disconnect = 'stop'");
        cluster.apply(&origin(cluster, "shop", &format!("hostnames = ['{HOSTNAME}']"), &keys));
        let visitor = Self { proxies, visits: Arc::default() };
        visitor.proxies.keys().for_each(|node| visitor.resume(node));
        let visits = Arc::downgrade(&visitor.visits);
        thread::spawn(move || keep_visiting(&visits));
        let servers = || visitor.visits().servers.clone();
        wait_until("every instance to answer", servers, |all| all.len() == REPLICAS);
        visitor
    }

    /// No request to the node is under way when this returns.
    pub fn pause(&self, node: &str) {
        self.visits().open.remove(&self.proxies[node]);
    }

    pub fn pause_all(&self) {
        self.visits().open.clear();
    }

    /// From its first answer on, the node must answer every request.
    pub fn resume(&self, node: &str) {
        wait_until("the node's proxy", || visit(self.proxies[node]), Result::is_ok);
        self.visits().open.insert(self.proxies[node]);
    }

    pub fn assert_always_answered(&self) {
        let before = self.visits().rounds;
        wait_until("more visits", || self.visits().rounds, |&now| now > before + REPLICAS as u64);
        let visits = self.visits();
        assert!(visits.failures.is_empty(), "{:#?}", visits.failures);
        assert_eq!(
            visits.servers.len(),
            REPLICAS,
            "an instance was replaced: {:?}",
            visits.servers
        );
    }

    fn visits(&self) -> MutexGuard<'_, Visits> {
        self.visits.lock().unwrap()
    }
}

fn keep_visiting(visits: &Weak<Mutex<Visits>>) {
    while let Some(visits) = visits.upgrade() {
        let Ok(mut visits) = visits.lock() else { return };
        for proxy in visits.open.clone() {
            match visit(proxy) {
                Ok(server) => _ = visits.servers.insert(server),
                Err(failure) => visits.failures.push(format!("{proxy}: {failure}")),
            }
        }
        visits.rounds += 1;
        drop(visits);
        thread::sleep(PAUSE);
    }
}

/// Returns the first two lines of the answer, which say who gave it.
fn visit(proxy: SocketAddr) -> Result<String, String> {
    match http(proxy, "GET /", &[("host", HOSTNAME)], "") {
        Ok(reply) if reply.status == 200 => {
            Ok(Vec::from_iter(reply.body.lines().take(2)).join(", "))
        }
        other => Err(format!("{other:?}")),
    }
}
