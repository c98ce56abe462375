//! The guests' only network. Each sends its frames as datagrams on loopback, and a thread passes them
//! to all the others that are not cut off.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex};
use std::thread;

use crate::waiting::POLL_INTERVAL;

pub(super) struct Switch {
    pub address: SocketAddr,
    ports: Arc<Mutex<Ports>>,
}

#[derive(Default)]
struct Ports {
    guests: BTreeMap<usize, SocketAddr>,
    cut: BTreeSet<usize>,
}

impl Switch {
    pub fn new(address: SocketAddr) -> Self {
        let (socket, ports) = (UdpSocket::bind(address).unwrap(), Arc::<Mutex<Ports>>::default());
        socket.set_read_timeout(Some(POLL_INTERVAL)).unwrap();
        let shared = Arc::downgrade(&ports);
        thread::spawn(move || {
            let mut frame = vec![0; 1 << 16];
            while let Some(ports) = shared.upgrade() {
                if let Ok((length, from)) = socket.recv_from(&mut frame) {
                    let Ports { guests, cut } = &*ports.lock().unwrap();
                    let linked =
                        || guests.iter().filter(|(it, _)| !cut.contains(it)).map(|(_, at)| *at);
                    for to in linked().filter(|&to| to != from && linked().any(|it| it == from)) {
                        socket.send_to(&frame[..length], to).ok();
                    }
                }
            }
        });
        Self { address, ports }
    }

    pub fn plug(&self, guest: usize, address: SocketAddr) {
        self.ports.lock().unwrap().guests.insert(guest, address);
    }

    pub fn set_cut(&self, guest: usize, is_cut: bool) {
        let cut = &mut self.ports.lock().unwrap().cut;
        _ = if is_cut { cut.insert(guest) } else { cut.remove(&guest) };
    }
}
