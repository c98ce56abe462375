//! One request to the API.

use std::io::Write;

use berth_tests::exchange;
use serde_json::{Value, json};
use tungstenite::client::IntoClientRequest;
use tungstenite::{Message, WebSocket};

use super::{Api, Tls, edge, numbered, verdict};
use crate::{BERTH, IDLE, json, quick};

#[test]
fn a_head_and_a_body_are_only_so_large() {
    let cluster = BERTH.cluster(1);
    let api = Api::of(&cluster);
    let status = |fields: String| format!("{}{fields}\r\n\r\n", api.head("GET status"));
    let long =
        |bytes: usize| status(format!("A: {}", "x".repeat(bytes - status("A: ".into()).len())));
    // The server need not wait for the last byte of a head that has no room for it.
    edge(64 << 10, "431", |n| api.send(&long(n)[..64 << 10]));
    edge(100, "431", |n| api.send(&status(numbered(n - 2, "A#: a", "\r\n"))));
    edge(255, "255 bytes", |n| {
        let key = "k".repeat(n);
        api.send(&format!("{}Idempotency-Key: {key}\r\n\r\n", api.head("POST join-tokens")))
    });
    edge(4 << 20, "4194304 bytes", |n| {
        api.ask("POST join-tokens", &format!("{{}}{}", " ".repeat(n - 2)))
    });
    edge(64 << 10, "65536 bytes", |n| {
        api.ask("PUT namespaces/default/secrets/key", &"x".repeat(n))
    });

    let lists = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let nested =
        |depth: usize| api.ask("POST apply", &format!("{{\"workload\": {}}}", lists(depth - 1)));
    let [at, past] = [127, 128].map(|depth| nested(depth).unwrap_err());
    assert!(at.contains("invalid_document") && past.contains("recursion limit"), "{at}{past}");
}

#[test]
fn a_query_and_a_list_in_a_body_ask_for_only_so_much() {
    let cluster = BERTH.cluster(1);
    cluster.apply(&quick("db", IDLE, ""));
    let api = Api::of(&cluster);
    let get = |path: String| api.ask(&format!("GET {path}"), "");
    edge(5000, "1 to 5000", |n| get(format!("workloads?limit={n}")));
    edge(500, "1 to 500", |n| get(format!("events?limit={n}")));
    edge(10_000, "10000", |n| get(format!("namespaces/default/workloads/db/logs?tail={n}")));
    edge(64, "64 tests", |n| get(format!("workloads?label={}", numbered(n, "k#", ","))));
    edge(1000, "1 to 1000", |n| get(format!("orchestrations?ids={}", numbered(n, "1", ","))));
    edge(1000, "1 to 1000", |n| {
        api.ask("POST plan", &json!({ "without": vec!["n1"; n] }).to_string())
    });
    edge(1000, "1000 hostnames", |n| {
        let body = json!({ "hostnames": vec!["a.test"; n] }).to_string();
        api.ask("POST namespaces/default/check-hostnames", &body)
    });
}

#[test]
fn a_status_gives_the_reasons_of_only_so_many_queued_groups() {
    let cluster = BERTH.cluster(1);
    cluster.apply(&quick("all", IDLE, "cpu = 4"));
    let api = Api::of(&cluster);
    for number in 0..33 {
        let file = json!({ "workload": { format!("w{number}"): { "command": ["true"] } } });
        api.ask("POST apply?queue=true", &file.to_string()).unwrap();
    }
    let queue = json(&cluster, &["status"])["queue"].take();
    assert!(queue[31]["reason"].is_object() && queue[32]["position"] == 33, "{queue}");
    assert_eq!(queue[32]["reason"], Value::Null);
}

#[test]
fn a_server_carries_only_so_many_execs_and_their_messages_are_only_so_large() {
    let cluster = BERTH.cluster(1);
    cluster.apply(&quick("db", IDLE, ""));
    let (api, path) = (Api::of(&cluster), "namespaces/default/workloads/db/exec");
    let open = || -> WebSocket<Tls> {
        let mut request = format!("wss://berth/v1/{path}").into_client_request().unwrap();
        let bearer = format!("Bearer {}", api.token).parse().unwrap();
        request.headers_mut().insert("authorization", bearer);
        tungstenite::client(request, api.connect()).unwrap().0
    };
    let sockets = std::cell::RefCell::new(Vec::from_iter((0..128).map(|_| open())));
    let upgrade = "Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
        Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
    let one_more = exchange(api.connect(), &(api.head(&format!("GET {path}")) + upgrade));
    let refusal = verdict(one_more.unwrap()).unwrap_err();
    assert!(refusal.starts_with("503") && refusal.contains("128 commands"), "{refusal}");

    edge(256 << 10, "262144 bytes", |n| {
        let mut socket = sockets.borrow_mut().pop().unwrap();
        let start = json!({ "type": "start", "command": ["true"] }).to_string();
        // A text frame with a mask of zeros. The server may refuse it by its head and hang up, and a
        // write after that would lose its answer.
        let head = [&[0x81, 0xff], &(n as u64).to_be_bytes()[..], &[0; 4]].concat();
        let text = if n > 256 << 10 { start } else { start.clone() + &" ".repeat(n - start.len()) };
        socket.get_mut().write_all(&[head, text.into_bytes()].concat()).unwrap();
        socket.get_mut().flush().unwrap();
        let text = std::iter::repeat_with(|| socket.read().unwrap()).find(Message::is_text);
        let text = text.unwrap().to_string();
        if text.contains("\"started\"") { Ok(()) } else { Err(text) }
    });
}
