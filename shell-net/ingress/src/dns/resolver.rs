//! The servers' latest word on each name that has been asked for. It is used again for as long as
//! its records live, and for longer while no server answers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use berth_core::model::FullName;
use berth_core::wire::Endpoints;
use tokio::sync::watch;

use crate::setup::Callback;

pub(super) const TTL: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_millis(500);
const MAX_NAMES: usize = 4096;

pub(crate) struct Resolver {
    look_up: Callback<FullName>,
    names: Mutex<HashMap<FullName, CachedName>>,
}

struct CachedName {
    asked_at: Instant,
    /// The latest answer, and when it came.
    known: watch::Sender<Option<(Arc<Endpoints>, Instant)>>,
}

impl Resolver {
    pub fn new(look_up: Callback<FullName>) -> Self {
        Self { look_up, names: Mutex::default() }
    }

    pub fn learn(&self, name: &FullName, endpoints: Endpoints) {
        if let Some(entry) = self.names().get(name) {
            entry.known.send_if_modified(|known| {
                let is_current =
                    known.as_ref().is_none_or(|(old, _)| old.version <= endpoints.version);
                is_current.then(|| *known = Some((Arc::new(endpoints), Instant::now()))).is_some()
            });
        }
    }

    /// Returns a name's endpoints, or `None` if no server has ever answered for it.
    pub(super) async fn resolve(&self, name: &FullName) -> Option<Arc<Endpoints>> {
        let (mut known, asked_at) = self.ask(name)?;
        let answered = known.wait_for(|it| it.as_ref().is_some_and(|(_, at)| *at >= asked_at));
        drop(tokio::time::timeout_at((asked_at + PATIENCE).into(), answered).await);
        known.borrow().as_ref().map(|(endpoints, _)| endpoints.clone())
    }

    /// Asks the servers for a name, unless it has lately been asked for. Returns where the answer
    /// will come, and when the name was last asked for.
    #[expect(clippy::type_complexity, reason = "it is an entry's two fields")]
    fn ask(
        &self,
        name: &FullName,
    ) -> Option<(watch::Receiver<Option<(Arc<Endpoints>, Instant)>>, Instant)> {
        let (mut names, now) = (self.names(), Instant::now());
        if names.len() >= MAX_NAMES && !names.contains_key(name) {
            let (oldest, _) = names
                .iter()
                .min_by_key(|(_, it)| it.asked_at)
                .filter(|(_, it)| now - it.asked_at >= TTL)?;
            let oldest = oldest.clone();
            names.remove(&oldest);
        }
        let entry = names
            .entry(name.clone())
            .or_insert_with(|| CachedName { asked_at: now, known: watch::Sender::default() });
        if entry.asked_at == now || now - entry.asked_at >= TTL {
            entry.asked_at = now;
            (self.look_up)(name.clone());
        }
        Some((entry.known.subscribe(), entry.asked_at))
    }

    fn names(&self) -> MutexGuard<'_, HashMap<FullName, CachedName>> {
        self.names.lock().expect("nothing panics under this lock")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_name_beyond_the_most_takes_only_the_place_of_one_that_is_out_of_date() {
        let resolver = Resolver::new(Arc::new(drop));
        let name = |number: usize| FullName {
            namespace: "default".parse().unwrap(),
            name: number.to_string().parse().unwrap(),
        };
        let date = |number, at| resolver.names().get_mut(&name(number)).unwrap().asked_at = at;
        for number in 0..4096 {
            assert!(resolver.ask(&name(number)).is_some());
            date(number, Instant::now() + Duration::from_hours(1));
        }
        assert!(resolver.ask(&name(4096)).is_none());
        date(7, Instant::now() - TTL);
        assert!(resolver.ask(&name(4096)).is_some() && !resolver.names().contains_key(&name(7)));
    }

    #[tokio::test]
    async fn a_query_beyond_those_that_may_be_open_is_dropped() {
        use tokio::io::{AsyncReadExt, AsyncWriteExt};

        let resolver = Arc::new(Resolver::new(Arc::new(drop)));
        let name = FullName { namespace: "a".parse().unwrap(), name: "b".parse().unwrap() };
        resolver.ask(&name);
        // With that time in the future, queries for the name stay open.
        resolver.names().get_mut(&name).unwrap().asked_at += Duration::from_hours(1);
        let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        tokio::spawn(crate::dns::serve(address, resolver.clone()).unwrap());
        let query =
            |name: &[u8]| [b"\0\x01\0\0\0\x01\0\0\0\0\0\0", name, b"\0\0\x01\0\x01"].concat();
        let (held, refused) = (query(b"\x01b\x01a\x05berth"), query(b"\x04test"));
        let udp = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        let mut tcp = tokio::net::TcpStream::connect(address).await.unwrap();
        let mut open = Vec::new();
        for _ in 0..513 {
            udp.send_to(&held, address).unwrap();
            // By the second answer over TCP, the server's one thread has handled the datagram.
            for _ in 0..2 {
                tcp.write_all(&[&[0, refused.len() as u8], &refused[..]].concat()).await.unwrap();
                let mut answer = vec![0; tcp.read_u16().await.unwrap().into()];
                tcp.read_exact(&mut answer).await.unwrap();
            }
            open.push(resolver.names()[&name].known.receiver_count());
        }
        assert_eq!(open[510..], [511, 512, 512]);
    }
}
