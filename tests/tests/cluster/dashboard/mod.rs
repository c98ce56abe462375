//! `berth ui`, over plain HTTP and in a browser.

mod browser;
mod guard;
mod pages;

use std::net::SocketAddr;

use berth_tests::{Cluster, Output, Process, Reply, http, wait_for};
use serde_json::Value;

/// It would add an element and run a script, in an element's text or in an attribute.
const MARKUP: &str = r#""><img id=injected src=x onerror=document.title=1>&amp;"#;

pub(crate) struct Dashboard {
    url: String,
    address: SocketAddr,
    token: String,
}

impl Dashboard {
    pub fn at(url: &str) -> Self {
        let (address, token) = url.strip_prefix("http://").unwrap().split_once("/#token=").unwrap();
        Self { url: url.to_owned(), address: address.parse().unwrap(), token: token.to_owned() }
    }

    fn serve(cluster: &Cluster) -> (Process, Self) {
        let mut process = cluster.spawn(&["ui", "--json"]);
        let ready = |output: &Output| serde_json::from_str::<Value>(&output.stdout).ok();
        let ready = wait_for("its address", || process.output(), ready);
        (process, Self::at(ready["url"].as_str().unwrap()))
    }

    /// As its own script asks.
    pub fn ask(&self, line: &str) -> Reply {
        let (host, bearer) = (self.address.to_string(), format!("Bearer {}", self.token));
        http(self.address, line, &[("host", &host), ("authorization", &bearer)], "").unwrap()
    }

    #[track_caller]
    fn page(&self, route: &str) -> String {
        let reply = self.ask(&format!("GET /view/{route}"));
        assert_eq!(reply.status, 200, "{route}: {reply:?}");
        reply.body
    }
}
