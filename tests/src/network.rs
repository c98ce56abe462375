//! Hosts in network namespaces of the test's own, on one bridge that reaches nothing else. The
//! bridge's namespace is the clients' host. It needs root and iproute2, and for a [`Filter`]
//! nftables.

use std::net::Ipv4Addr;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::process::output_of;

const CLIENT: &str = "client";

pub struct Network {
    prefix: String,
    hosts: Vec<String>,
}

/// The packets that a host drops.
#[derive(Clone, Copy, Debug)]
pub enum Direction {
    In,
    Out,
    Both,
}

/// One table of nftables on a host, so that several can overlap.
pub struct Filter {
    host: String,
    table: String,
}

impl Network {
    /// An address that no host has, on the hosts' subnet, which has this prefix length.
    pub const SPARE: (&str, u8) = ("192.0.2.200", 24);

    pub(crate) fn new() -> Self {
        static NETWORKS: AtomicU32 = AtomicU32::new(0);
        let number = NETWORKS.fetch_add(1, Ordering::Relaxed);
        let prefix = format!("berth-test-{}-{number}", std::process::id());
        let mut network = Self { prefix, hosts: Vec::new() };
        network.create(CLIENT, |network| network.ip(CLIENT, "link add eth0 type bridge"));
        network
    }

    /// Its interface is `eth0`.
    pub(crate) fn add(&mut self, host: &str) -> Ipv4Addr {
        self.create(host, |network| {
            let peer = network.namespace(host);
            network
                .ip(CLIENT, &format!("link add to-{host} type veth peer name eth0 netns {peer}"));
            network.ip(CLIENT, &format!("link set to-{host} master eth0 up"))
        })
    }

    /// Its link stays up, and leads nowhere.
    pub fn cut_off(&self, host: &str) {
        self.ip(CLIENT, &format!("link set to-{host} nomaster"));
    }

    pub fn heal(&self, host: &str) {
        self.ip(CLIENT, &format!("link set to-{host} master eth0"));
    }

    /// The host drops so many of each hundred packets between itself and these others.
    pub fn filter(&self, host: &str, others: &[String], way: Direction, percent: u32) -> Filter {
        static FILTERS: AtomicU32 = AtomicU32::new(0);
        let table = format!("ip filter{}", FILTERS.fetch_add(1, Ordering::Relaxed));
        let others = Vec::from_iter(others.iter().map(|other| self.address(other).to_string()));
        let chain = |hook, field| {
            let (others, last) = (others.join(", "), percent - 1);
            format!(
                "chain {hook} {{ type filter hook {hook} priority 0; \
                ip {field} {{ {others} }} numgen random mod 100 <= {last} counter drop; }}; "
            )
        };
        let chains = match way {
            Direction::In => chain("input", "saddr"),
            Direction::Out => chain("output", "daddr"),
            Direction::Both => chain("input", "saddr") + &chain("output", "daddr"),
        };
        self.nft(host, &format!("table {table} {{ {chains}}}"));
        Filter { host: host.to_owned(), table }
    }

    /// Returns how many packets it dropped.
    pub fn lift(&self, Filter { host, table }: Filter) -> u64 {
        let listed = self.nft(&host, &format!("list table {table}"));
        self.nft(&host, &format!("delete table {table}"));
        let counts = listed.split("counter packets ").skip(1);
        counts.map(|rest| rest.split(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }

    /// A program on the host, or for `None` on the clients'.
    pub fn command(&self, host: Option<&str>, program: &str) -> Command {
        let wrapper = self.wrapper(host);
        let mut command = Command::new(&wrapper[0]);
        command.args(&wrapper[1..]).arg(program);
        command
    }

    /// The words to put before a command, so that it runs on the host, or for `None` as a client.
    pub fn wrapper(&self, host: Option<&str>) -> Vec<String> {
        vec![
            "nsenter".to_owned(),
            format!("--net=/run/netns/{}", self.namespace(host.unwrap_or(CLIENT))),
        ]
    }

    pub fn has_address(&self, host: &str, address: &str) -> bool {
        self.ip(host, "-brief address").contains(&format!(" {address}/"))
    }

    /// What `ip` prints on the host, which may be `client`.
    #[track_caller]
    pub fn ip(&self, host: &str, words: &str) -> String {
        output_of(Command::new("ip").args(["-netns", &self.namespace(host)]).args(words.split(' ')))
    }

    fn create(&mut self, host: &str, plug: impl FnOnce(&Self) -> String) -> Ipv4Addr {
        output_of(Command::new("ip").args(["netns", "add", &self.namespace(host)]));
        self.hosts.push(host.to_owned());
        plug(self);
        let address = self.address(host);
        self.ip(host, &format!("address add {address}/24 dev eth0"));
        self.ip(host, "link set eth0 up");
        self.ip(host, "link set lo up");
        address
    }

    #[track_caller]
    fn nft(&self, host: &str, script: &str) -> String {
        output_of(self.command(Some(host), "nft").arg(script))
    }

    fn address(&self, host: &str) -> Ipv4Addr {
        let place = self.hosts.iter().position(|known| known == host).expect("it is a host");
        Ipv4Addr::new(192, 0, 2, place as u8 + 1)
    }

    fn namespace(&self, host: &str) -> String {
        format!("{}-{host}", self.prefix)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        for host in &self.hosts {
            Command::new("ip").args(["netns", "delete", &self.namespace(host)]).status().ok();
        }
    }
}
