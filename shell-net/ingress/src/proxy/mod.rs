//! The proxy: it passes HTTP, TLS, TCP and UDP on to the backends of each route.

pub(crate) mod accept;
pub(crate) mod certificate;
pub(crate) mod datagrams;
pub(crate) mod http;
pub(crate) mod lanes;
pub(crate) mod routes;
pub(crate) mod stream;
pub(crate) mod tls;
pub(crate) mod usage;

use std::sync::{Arc, RwLock};

use ipnet::IpNet;
use tokio::sync::Semaphore;

use crate::setup::Callback;
use lanes::Lanes;
use routes::Routes;

/// What every connection needs.
pub(crate) struct Proxy {
    pub routes: RwLock<Arc<Routes>>,
    pub lanes: Lanes,
    pub count_answer: Callback<u16>,
    pub trusted: Vec<IpNet>,
    pub connections: Arc<Semaphore>,
    pub requests: Arc<Semaphore>,
}

impl Proxy {
    pub fn routes(&self) -> Arc<Routes> {
        self.routes.read().expect("nothing panics under this lock").clone()
    }
}
