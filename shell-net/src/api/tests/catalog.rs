//! Lists and watches, and the routes for nodes, namespaces and storage.

use super::*;

impl Api {
    /// Starts an API whose cluster has a shared pool, `nfs`.
    async fn with_pool() -> Self {
        let api = Self::start().await;
        success(api.request(Method::PUT, "pools/nfs").json(&json!({ "size": "1GiB" }))).await;
        api
    }

    fn volume(&self, name: &str, mut body: Value) -> RequestBuilder {
        let fields = body.as_object_mut().unwrap();
        fields.entry("pool").or_insert("nfs".into());
        fields.entry("size").or_insert("1MiB".into());
        self.request(Method::PUT, &volume_path(name)).json(&body)
    }

    async fn labelled(&self, name: &str, tier: &str) {
        success(self.volume(name, json!({ "labels": { "tier": tier } }))).await;
    }

    async fn version(&self) -> u64 {
        success(self.get("volumes")).await["version"].as_u64().unwrap()
    }

    async fn names(&self, path: &str) -> Vec<String> {
        column(&success(self.get(path)).await["items"], "name")
    }
}

fn volume_path(name: &str) -> String {
    format!("namespaces/default/volumes/{name}")
}

fn column(rows: &Value, key: &str) -> Vec<String> {
    rows.as_array().unwrap().iter().map(|row| row[key].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn a_page_goes_on_where_the_last_ended_whatever_came_and_went() {
    let api = Api::with_pool().await;
    for name in ["a", "b", "c", "d"] {
        success(api.volume(name, json!({ "source": "x" }))).await;
    }
    let first = success(api.get("volumes?limit=2")).await;
    assert_eq!(column(&first["items"], "name"), ["d", "c"]);
    success(api.request(Method::DELETE, &volume_path("c"))).await;
    api.labelled("e", "web").await;
    for query in ["", "&source=x"] {
        let rest =
            success(api.get(&format!("volumes?limit=2&after={}{query}", first["next"]))).await;
        assert_eq!(column(&rest["items"], "name"), ["b", "a"]);
        assert_eq!(rest["next"], Value::Null);
    }
    assert_eq!(api.names("volumes?source=x").await, ["d", "b", "a"]);
    assert_eq!(api.names("volumes?label=tier,tier!=db").await, ["e"]);
    assert!(api.names("volumes?namespace=other").await.is_empty());
}

#[tokio::test]
async fn a_workload_is_listed_in_brief_and_only_in_its_shard() {
    let api = Api::start().await;
    api.run_db().await;
    let db = success(api.get("workloads")).await["items"][0].take();
    assert_eq!((&db["status"], db.get("instances")), (&json!("up"), None));
    let shard = db["shard"].as_u64().unwrap();
    assert_eq!(api.names(&format!("workloads?shard={shard}")).await, ["db"]);
    assert!(api.names(&format!("workloads?shard=0-{}", shard - 1)).await.is_empty());
}

#[tokio::test]
async fn a_watch_ends_for_what_matches_and_for_nothing_else() {
    let api = Api::with_pool().await;
    let version = api.version().await;
    let watch = tokio::spawn(success(api.get(&format!("watch?version={version}&kind=volume"))));
    api.run_db().await;
    api.labelled("a", "web").await;
    let batch = watch.await.unwrap();
    assert_eq!(column(&batch["changes"], "name"), ["a"]);
    assert_eq!(batch["changes"][0]["object"]["labels"]["tier"], "web");
    let idle =
        success(api.get(&format!("watch?version={}&kind=volume&wait=10ms", batch["version"])));
    let idle = idle.await;
    assert!(idle["changes"] == json!([]) && idle["version"].as_u64() >= batch["version"].as_u64());
}

#[tokio::test]
async fn batches_are_bounded_and_together_tell_what_stands_is_gone_or_does_not_match() {
    let api = Api::with_pool().await;
    api.labelled("gone", "web").await;
    let mut version = json!(api.version().await);
    api.labelled("other", "db").await;
    api.labelled("new", "web").await;
    success(api.request(Method::DELETE, &volume_path("gone"))).await;
    for (name, event) in [("other", "unmatched"), ("new", "put"), ("gone", "deleted")] {
        let query = format!("watch?version={version}&kind=volume&label=tier=web&limit=1");
        let mut batch = success(api.get(&query)).await;
        assert_eq!(column(&batch["changes"], "name"), [name]);
        assert_eq!(column(&batch["changes"], "event"), [event]);
        version = batch["version"].take();
    }
}

#[tokio::test]
async fn inventory_counts_what_instances_and_volumes_take() {
    let api = Api::with_pool().await;
    api.run_db().await;
    api.labelled("a", "web").await;
    let inventory = success(api.get("inventory")).await;
    let cpu = ["allocatable", "pending", "active", "free"];
    assert_eq!(cpu.map(|key| inventory["total"][key]["cpu_millis"].clone()), [4000, 0, 100, 3900]);
    let class = json!({ "name": "nfs", "size_bytes": 1 << 30, "used_bytes": 1 << 20 });
    assert_eq!(inventory["classes"], json!([class]));

    let node = success(api.request(Method::POST, "nodes/1/drain")).await;
    assert_eq!(node["status"], "draining");
    assert_eq!(node["instances"][0]["waiting"]["reason"], "room");
    assert_eq!(success(api.get("inventory")).await["total"]["free"]["cpu_millis"], 0);
}

#[tokio::test]
async fn each_bad_amount_name_or_query_is_refused_by_name_and_holds_nothing() {
    let api = Api::with_pool().await;
    let quota = |body| api.request(Method::PATCH, "namespaces/shop").json(&body);
    let cases = [
        (api.get("nodes?limit=5001"), "400 invalid_query: `limit`"),
        (api.get("nodes?limit=0"), "400 invalid_query: `limit`"),
        (api.get("workloads?shard=16384"), "400 invalid_query: `shard`"),
        (api.get("workloads?shard=9-3"), "400 invalid_query: `shard`"),
        (api.get("workloads?source=x"), "400 invalid_query: only volumes"),
        (api.get("volumes?label=a,,b"), "400 invalid_query: in `label`"),
        (api.get("watch?kind=pod"), "400 invalid_query: `kind`"),
        (api.get("watch?version=99999"), "400 version_unknown"),
        (api.request(Method::POST, "nodes/n9/drain"), "404 node_not_found"),
        (api.get("namespaces/shop"), "404 namespace_not_found"),
        (quota(json!({ "cpu": -1 })), "400 invalid_body: the quota on cpu"),
        (quota(json!({ "workloads": 1e30 })), "400 invalid_body: the quota on workloads"),
        (quota(json!({ "pools": { "x": "1GiB" } })), "409 unknown_pool"),
        (api.volume("a", json!({ "size": "0B" })), "400 invalid_body: \"0B\" is not a size"),
        (api.volume("a", json!({ "size": "2GiB" })), "409 pool_full"),
        (api.volume("a", json!({ "class": "ssd" })), "400 invalid_body: give either"),
        (api.volume("a", json!({ "pool": null, "class": "ssd" })), "409 unknown_class"),
        (api.volume("a", json!({ "charges": { "x": "1MiB" } })), "409 unknown_pool"),
        (api.volume("a", json!({ "nodes": ["n9"] })), "404 node_not_found"),
    ];
    for (request, expected) in cases {
        let refusal = failure(request).await;
        assert!(refusal.starts_with(expected), "{refusal}");
    }
    assert!(api.names("namespaces").await.is_empty());
    assert_eq!(success(api.get("pools")).await["items"][0]["used_bytes"], 0);
}

#[tokio::test]
async fn none_of_these_routes_answers_a_stranger() {
    let api = Api::start().await;
    let volume = volume_path("a");
    let reads = "workloads watch nodes nodes/n1 inventory namespaces namespaces/a pools volumes";
    let changes = [
        (Method::POST, "nodes/n1/drain"),
        (Method::POST, "nodes/n1/undrain"),
        (Method::PATCH, "namespaces/a"),
        (Method::DELETE, "namespaces/a"),
        (Method::PUT, "pools/a"),
        (Method::DELETE, "pools/a"),
        (Method::GET, &volume),
        (Method::PUT, &volume),
        (Method::DELETE, &volume),
    ];
    for (method, path) in reads.split(' ').map(|path| (Method::GET, path)).chain(changes) {
        let refusal = failure(api.anonymous(method, path).bearer_auth("guess")).await;
        assert!(refusal.starts_with("401"), "{path}: {refusal}");
    }
}

#[tokio::test]
async fn a_watch_tells_of_reservations_and_queued_groups_and_inventory_of_what_is_held() {
    let api = Api::start().await;
    api.run_db().await;
    let from = api.version().await;
    let file = |name: &str| json!({ "workload": { name: { "command": ["serve"], "cpu": 3 } } });
    let reserve = json!({ "file": file("held") });
    success(api.request(Method::POST, "reservations").json(&reserve)).await;
    success(api.request(Method::POST, "apply?queue=true").json(&file("waiting"))).await;

    let batch = success(api.get(&format!("watch?version={from}&kind=reservation,queued"))).await;
    assert_eq!(column(&batch["changes"], "kind"), ["reservation", "queued"]);
    assert_eq!(batch["changes"][1]["object"]["workloads"], json!(["waiting"]));
    let inventory = success(api.get("inventory")).await;
    assert_eq!(column(&inventory["reservations"], "name"), ["held"]);
    assert_eq!(inventory["total"]["pending"]["cpu_millis"], 3000);
}

#[tokio::test]
async fn a_watch_from_before_what_the_cluster_remembers_is_told_to_list_again() {
    let api = Api::start().await;
    let from = api.version().await;
    let idle = |number| (format!("w{number}"), json!({ "command": ["serve"], "replicas": 0 }));
    let workloads: serde_json::Map<_, _> = (0..1000).map(idle).collect();
    for batch in 0..=berth_core::state::MAX_JOURNAL_SUBJECTS / 1000 {
        let file = json!({ "namespace": format!("batch{batch}"), "workload": workloads });
        success(api.request(Method::POST, "apply").json(&file)).await;
    }
    let refusal = failure(api.get(&format!("watch?version={from}"))).await;
    assert!(refusal.starts_with("410 version_gone"), "{refusal}");
}

#[tokio::test]
async fn a_plan_cannot_lose_a_node_that_has_been_removed() {
    let handle = one_node("admin").await;
    let api = Api::serving(handle.clone()).await;
    limits::join(&handle, 2..=3).await;
    success(api.request(Method::DELETE, "nodes/n3")).await;
    let plan = |without| api.request(Method::POST, "plan").json(&json!({ "without": [without] }));
    assert_eq!(success(plan("rack=far")).await["loss"]["nodes"], json!(["n2"]));
    assert!(failure(plan("n3-removed-3")).await.starts_with("404 node_not_found"));
}
