use super::*;

#[tokio::test]
async fn an_orchestration_is_waited_for_by_its_id_even_once_its_workload_is_gone() {
    let api = Api::start().await;
    api.run_db().await;
    let purge = || api.request(Method::POST, &format!("{DB}/purge")).header(IDEMPOTENCY_KEY, "a");
    let ids = success(purge()).await["orchestration_ids"].take();
    let path = format!("orchestrations/{}", ids[0]);
    let mut purged = success(api.get(&path)).await;
    while purged["state"] == "running" {
        purged = success(api.get(&path).query(&[("seen", &purged["tag"])])).await;
    }
    assert_eq!((&purged["goal"], &purged["state"]), (&json!("purged"), &json!("succeeded")));
    assert_eq!(success(purge()).await, json!({ "orchestration_ids": ids }));
}

#[tokio::test]
async fn a_switch_takes_one_node_or_a_list() {
    let api = Api::start().await;
    api.run_db().await;
    for to in [json!("n9"), json!(["n9"])] {
        let switch = api.request(Method::POST, &format!("{DB}/switch")).json(&json!({ "to": to }));
        assert!(failure(switch).await.contains("no node n9"));
    }
}

#[tokio::test]
async fn pages_of_events_join_up_and_the_last_waits_for_the_next_event() {
    let api = Api::start().await;
    api.run_db().await;
    let (mut paged, mut page) = (Vec::new(), json!({ "next": 0, "more": true }));
    while page["more"] == true {
        page = success(api.get(&format!("events?limit=1&after={}", page["next"]))).await;
        paged.extend(page["items"].as_array().unwrap().clone());
    }
    assert!(paged.len() > 2);
    assert_eq!(success(api.get("events")).await["items"], json!(paged));

    let next = tokio::spawn(success(api.get(&format!("events?wait=60s&after={}", page["next"]))));
    success(api.request(Method::POST, &format!("{DB}/stop"))).await;
    assert_eq!(next.await.unwrap()["items"][0]["reason"], "orchestration_began");
}

#[tokio::test]
async fn a_reader_that_has_fallen_behind_is_told_how_many_events_it_missed() {
    let api = Api::start().await;
    let spec = json!({ "command": ["serve"], "disabled": true });
    let workloads: serde_json::Map<_, _> =
        (0..700).map(|n| (format!("w{n}"), spec.clone())).collect();
    for namespace in ["a", "b", "c"] {
        let file = json!({ "namespace": namespace, "workload": workloads });
        success(api.request(Method::POST, "apply").json(&file)).await;
    }
    let page = success(api.get("events?after=1")).await;
    let missed = page["missed"].as_u64().unwrap();
    assert!(missed > 0);
    assert_eq!(page["items"][0]["id"], missed + 2);
}
