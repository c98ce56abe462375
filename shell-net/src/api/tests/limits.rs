//! The limits that take more nodes than a test can run.

use berth_base::identity::{hash_token, random};
use berth_core::model::{Profile, RequestId, Roles};
use berth_core::rules::membership::{Join, NewJoinToken, Newcomer};
use berth_core::wire::{Change, Reply, Request};

use super::*;
use crate::samples::profile;

/// Joins workers that are never heard from, each with the label `rack=far`.
pub(super) async fn join(handle: &Handle, numbers: std::ops::RangeInclusive<u64>) {
    for number in numbers {
        let (name, roles) =
            (format!("n{number}"), Roles { server: false, worker: true, ingress: false });
        let token = hash_token(&name);
        let profile = Profile { labels: [("rack".into(), "far".into())].into(), ..profile() };
        let node = Newcomer::pretend(name.parse().unwrap(), roles, profile, number);
        for (credential, change) in [
            (hash_token("admin"), Change::CreateJoinToken(NewJoinToken::new(token))),
            (token, Change::Join(Box::new(Join { token, node, returning: None }))),
        ] {
            let id = RequestId(u128::from_le_bytes(random()));
            let reply = handle.call(credential, Request::Change { id, change }).await;
            assert!(matches!(reply, Reply::Changed { result: Ok(_), .. }), "{reply:?}");
        }
    }
}

#[tokio::test]
async fn only_so_many_workers_are_all_asked_for_logs() {
    let handle = one_node("admin").await;
    let api = Api::serving(handle.clone()).await;
    api.run_db().await;
    for (numbers, gaps) in [(2..=64, 63), (65..=65, 0)] {
        join(&handle, numbers).await;
        let logs = api.get(&format!("{DB}/logs")).send().await.unwrap().text().await.unwrap();
        assert_eq!(logs.matches("\"gap\"").count(), gaps, "{logs}");
    }
}

#[tokio::test]
async fn a_file_is_explained_whole_only_for_so_many_workloads_times_nodes() {
    let handle = one_node("admin").await;
    let api = Api::serving(handle.clone()).await;
    let explain = |count| {
        let idle = |number| (format!("w{number}"), json!({ "command": ["serve"], "replicas": 0 }));
        let workloads = serde_json::Map::from_iter((0..count).map(idle));
        api.request(Method::POST, "explain").json(&json!({ "file": { "workload": workloads } }))
    };
    join(&handle, 2..=125).await;
    assert!(explain(800).send().await.unwrap().status().is_success());
    let refusal = failure(explain(801)).await;
    assert!(refusal.contains("100000 workloads times nodes"), "{refusal}");
}
