//! API tokens, as their holders meet them.

use crate::{BERTH, quick};

#[test]
fn a_token_does_what_its_role_allows_and_is_audited_until_it_is_revoked() {
    let cluster = BERTH.cluster(1);
    for words in ["viewer", "deployer --role operator -n shop", "ci --role operator -n shop --host"]
    {
        let words = Vec::from_iter(["api-token", "create"].into_iter().chain(words.split(' ')));
        cluster.sandbox.write(words[2], cluster.run(&words).ok().stdout);
    }
    let with = |token, words: &[&str]| cluster.sandbox.run(&[&["--config", token], words].concat());
    cluster.sandbox.write("web.toml", quick("web", "echo up; exec sleep 300", ""));
    with("viewer", &["apply", "web.toml"]).exits(1).says("operator");
    with("deployer", &["apply", "web.toml"]).exits(1).says("--host");
    // The engine's own bridge is outside the walls between namespaces.
    cluster.sandbox.write("box.toml", "[workload.box]\nimage = 'localhost/a'\nnetwork = 'bridge'");
    with("deployer", &["apply", "box.toml"]).exits(1).says("--host");
    with("ci", &["apply", "web.toml", "-n", "default"])
        .exits(1)
        .says("only for the namespace shop");
    with("ci", &["apply", "web.toml"]).ok();
    with("deployer", &["exec", "web", "--", "true"]).exits(1).says("--host");
    with("viewer", &["status"]).ok().says("shop/web");
    let audit = cluster.run(&["audit", "-n", "shop"]).ok().stdout;
    assert!(audit.lines().any(|line| line.contains(" ci ") && line.contains("apply")), "{audit}");

    let mut follow = cluster.client();
    let mut follow =
        cluster.sandbox.spawn("logs", follow.args(["--config", "ci", "logs", "web", "-f"]));
    follow.wait_to_print("up");
    cluster.run(&["api-token", "revoke", "ci"]).ok();
    follow.wait().exits(1).says("token");
}

#[test]
fn denied_requests_are_audited_at_a_bounded_pace() {
    let cluster = BERTH.cluster(1);
    cluster
        .sandbox
        .write("viewer", cluster.run_line("api-token create viewer -n shop").ok().stdout);
    let deny =
        |words: &[&str]| cluster.sandbox.run(&[&["--config", "viewer"], words].concat()).exits(1);
    deny(&["status", "bank/db"]);
    (0..15).for_each(|_| _ = deny(&["delete", "web"]));
    let trail = crate::ask(&cluster, "audit")["items"].take();
    let own = trail.as_array().unwrap().iter().filter(|it| it["actor"] == "viewer");
    let told = |it: &serde_json::Value| {
        ["action", "namespace", "object", "outcome"].map(|key| it[key].as_str().unwrap().to_owned())
    };
    let own = Vec::from_iter(own.map(told));
    assert_eq!(own[0][3], "outside_namespace");
    assert_eq!(own[1], ["delete_workload", "shop", "web", "role_needed"]);
    assert!((10..16).contains(&own.len()), "{own:?}");
}
