//! An engine that is missing, hangs, lacks an image, or has containers that are not the node's.

use std::fs;
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use berth_tests::{Cluster, Witness, output_of, wait_until};

use super::Yard;
use crate::{BERTH, IDLE, QUICK, json, quick, workload};

#[test]
fn a_node_with_no_engine_says_so_and_gets_no_container() {
    let mut cluster = BERTH.cluster(1);
    assert!(!has_engine(&cluster));
    let refused = cluster.try_apply("[workload.web]\nimage = 'web:1'", &[]);
    refused.exits(1).says("n1, has no container engine that answers");
    cluster.stop("n1", berth_tests::Signal::TERM).says("there is no container engine at");
}

#[test]
#[ignore = "needs root and Docker"]
fn a_hung_engine_fails_a_start_with_its_cause_and_holds_up_nothing_else() {
    let yard = Yard::new(1);
    let cluster = &yard.cluster;
    cluster.apply(&yard.container("old", IDLE, "stop_timeout = '1s'"));
    let pid = workload(cluster, "old")["instances"][0]["pid"].clone();
    yard.docker.set_hanging(true);
    cluster.sandbox.write("new.toml", yard.container("new", IDLE, ""));
    let new = cluster.spawn(&["apply", "new.toml"]);
    cluster.apply(&quick("plain", IDLE, ""));
    cluster.run(&["delete", "old"]).ok();
    assert!(!fs::exists(format!("/proc/{pid}")).unwrap());
    new.wait().exits(1).says("the container engine did not answer");
    wait_until("the node to say so", || has_engine(cluster), |has| !has);

    yard.docker.set_hanging(false);
    cluster.wait_until("the next try", |status| status.running_on("new") == ["n1"]);
    ["new", "plain"].iter().for_each(|name| _ = cluster.run(&["delete", name]).ok());
    yard.wait_until_nothing_is_left();
}

#[test]
#[ignore = "needs root and Docker"]
fn a_health_check_that_the_engine_does_not_carry_counts_for_nothing() {
    let yard = Yard::new(1);
    let cluster = &yard.cluster;
    let clock = Witness::new(&cluster.sandbox, "clock");
    let health = "health = { command = ['true'], interval = '200ms', timeout = '1s' }";
    cluster.apply(&(yard.container("box", IDLE, health) + &clock.toml(QUICK)));
    let instance = || workload(cluster, "box")["instances"][0].take();
    let pid = instance()["pid"].take();
    yard.docker.set_hanging(true);
    clock.watch_for(Duration::from_secs(10));
    let after = instance();
    assert_eq!((&after["state"], &after["pid"]), (&"running".into(), &pid));
}

#[test]
#[ignore = "needs root and Docker"]
fn a_node_removes_its_own_leftovers_and_nothing_else() {
    let yard = Yard::new(1);
    let create = |labels: &[(&str, &str)]| {
        let labels = labels.iter().map(|(key, value)| format!("--label={key}={value}"));
        output_of(
            Command::new("docker").arg("create").args(labels).args([&yard.docker.image, "true"]),
        )
    };
    let [own, other] =
        ["n1", "n10"].map(|node| yard.cluster.sandbox.path(node).display().to_string());
    let kept = [create(&[]), create(&[("berth.node", &other), ("berth.tree", "9-0")])];
    let leftover = create(&[("berth.node", &own), ("berth.tree", "9-0")]);
    let all = || yard.docker.run(&["ps", "--all", "--quiet", "--no-trunc"]);
    wait_until("the sweep", all, |all| !all.contains(leftover.trim()));
    assert!(kept.iter().all(|id| all().contains(id.trim())));
}

#[test]
#[ignore = "needs root, Docker, docker-registry and apache2-utils"]
fn an_image_is_pulled_with_the_nodes_credentials_and_a_missing_one_stops_nothing() {
    let yard = Yard::new(1);
    let (cluster, sandbox) = (&yard.cluster, &yard.cluster.sandbox);
    let address = sandbox.free_address();
    sandbox
        .write("users", output_of(Command::new("htpasswd").args(["-Bbn", "ann", "a8Q~~~defgh"])));
    let settings = format!(
        "version: 0.1\nstorage: {{ filesystem: {{ rootdirectory: {:?} }} }}\nhttp: {{ addr: '{address}' }}\n\
         auth: {{ htpasswd: {{ realm: test, path: users }} }}",
        sandbox.path("registry")
    );
    sandbox.write("registry.yml", settings);
    let mut registry = Command::new("docker-registry");
    let _registry = sandbox
        .spawn("registry", registry.args(["serve", "registry.yml"]).current_dir(sandbox.path("")));
    wait_until("the registry", || TcpStream::connect(address), Result::is_ok);
    let (image, login) = (format!("{address}/box"), sandbox.path("login"));
    fs::create_dir(&login).unwrap();
    // ann:a8Q~~~defgh, which is not the same in base64 and in base64url
    fs::write(
        login.join("config.json"),
        format!(r#"{{"auths": {{"{address}": {{"auth": "YW5uOmE4UX5+fmRlZmdo"}}}}}}"#),
    )
    .unwrap();
    yard.docker.run(&["tag", &yard.docker.image, &image]);
    yard.docker.run(&["--config", login.to_str().unwrap(), "push", &image]);
    yard.docker.run(&["rmi", &image]);

    let of = |image: &str| {
        let file = yard.container("box", IDLE, "");
        file.replace(&format!("image = '{}'", yard.docker.image), &format!("image = '{image}'"))
    };
    cluster.try_apply(&of(&image), &[]).exits(1).says("cannot pull the image").says("auth");
    cluster.run(&["delete", "box"]).ok();
    fs::create_dir(sandbox.path(".docker")).unwrap();
    sandbox.write(".docker/config.json", r#"{"credsStore": "missing"}"#);
    cluster.try_apply(&of(&image), &[]).exits(1).says("credential helper");
    cluster.run(&["delete", "box"]).ok();
    fs::rename(login.join("config.json"), sandbox.path(".docker/config.json")).unwrap();
    cluster.apply(&of(&image));
    let running = yard.docker.containers();
    cluster
        .try_apply(&of(&format!("{image}:missing")), &[])
        .exits(1)
        .says("box:missing")
        .says("not found");
    assert_eq!(yard.docker.containers(), running);
}

fn has_engine(cluster: &Cluster) -> bool {
    json(cluster, &["status"])["nodes"][0]["drivers"]
        .as_array()
        .unwrap()
        .contains(&"container".into())
}
