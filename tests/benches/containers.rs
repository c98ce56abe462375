//! How soon containers run, beside Docker's own commands on the same engine. It needs root, Docker and
//! a `docker-compose` of version 2 or later.

use std::process::{Command, ExitCode};
use std::time::Instant;

use berth_tests::{
    Berth, Cluster, Docker, full_or_quick, is_benchmark, median, output_of, record_figure, uptime,
    wait_for, wait_until,
};

const BERTH: Berth = Berth(env!("CARGO_BIN_EXE_berth-under-test"));
/// It writes down when it began.
const PROGRAM: [&str; 3] = ["sh", "-c", "cat /proc/uptime; exec sleep 600"];
/// Children come first. One is a job, and so does not stay up.
const SERVICES: [&str; 6] = ["proxy", "worker", "web", "migrate", "cache", "db"];
/// The shape of `tests/shop`, with programs that are ready at once.
const APPLICATION: &str = "
x-idle: &idle
  image: IMAGE
  command: [sh, -c, 'trap exit TERM; sleep 600 & wait']
  restart: unless-stopped
x-check: &check { test: [CMD, 'true'], interval: 1s }
x-needs: &needs
  migrate: { condition: service_completed_successfully }
  cache: { condition: service_started }
services:
  db: { <<: *idle, healthcheck: *check }
  cache: *idle
  migrate: { image: IMAGE, command: ['true'], depends_on: { db: { condition: service_healthy } } }
  web: { <<: *idle, healthcheck: *check, depends_on: *needs }
  worker: { <<: *idle, depends_on: *needs }
  proxy: { <<: *idle, depends_on: [web] }
";

fn main() -> ExitCode {
    if !is_benchmark() {
        return ExitCode::SUCCESS;
    }
    let sandbox = BERTH.sandbox();
    let docker = Docker::new(&sandbox);
    let image = docker.image_with(&[]);
    let mut cluster = Cluster::new(sandbox);
    cluster.add("n1", &["--container-socket", "/var/run/docker.sock"]);
    cluster.wait_until_healthy();
    let met = [
        compare("A fenced container's start", 1.15, full_or_quick(21, 5), |round| {
            start(&cluster, &docker, &image, round)
        }),
        compare("A Compose file, until all is healthy", 1.0, full_or_quick(7, 3), |round| {
            application(&cluster, &docker, &image, round)
        }),
    ];
    if met == [true; 2] { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// Each round gives Berth's seconds, and then Docker's.
fn compare(what: &str, goal: f64, rounds: u32, round: impl Fn(u32) -> (f64, f64)) -> bool {
    let (ours, theirs) = (0..rounds).map(round).unzip();
    let [ours, theirs] = [ours, theirs].map(median);
    record_figure(what, "s", ours);
    let ratio = ours / theirs;
    println!(
        "{what}: {ours:.2} s beside {theirs:.2} s is {ratio:.2} times, and the goal is {goal}."
    );
    ratio <= goal
}

fn start(cluster: &Cluster, docker: &Docker, image: &str, round: u32) -> (f64, f64) {
    let name = format!("one{round}");
    let file = format!("[workload.{name}]\nimage = '{image}'\ncommand = {PROGRAM:?}");
    let began = uptime().as_secs_f64();
    cluster.apply(&file);
    let ours = first_number(|| cluster.run(&["logs", &name]).ok().stdout) - began;
    cluster.run(&["delete", &name]).ok();
    wait_until("its removal", || docker.containers(), Vec::is_empty);

    let began = uptime().as_secs_f64();
    let id = docker
        .run(&[&["run", "--detach", "--network", &docker.network, image], &PROGRAM[..]].concat());
    let theirs = first_number(|| docker.run(&["logs", &id])) - began;
    docker.run(&["rm", "--force", &id]);
    (ours, theirs)
}

fn first_number(log: impl Fn() -> String) -> f64 {
    wait_for("its first line", log, |log| log.split_whitespace().find_map(|it| it.parse().ok()))
}

/// Berth has its network already, so the peer is given one too.
fn application(cluster: &Cluster, docker: &Docker, image: &str, round: u32) -> (f64, f64) {
    let project = format!("bench{}-{round}", std::process::id());
    let file = format!("name: {project}{}", APPLICATION.replace("IMAGE", image));
    cluster.sandbox.write("compose.yaml", file);
    // `apply` would go on to see them stay healthy, which the peer does not.
    let began = Instant::now();
    cluster.run(&["apply", "--detach", "compose.yaml"]).ok();
    cluster.wait_until("the services", |status| {
        status.workloads.iter().filter(|it| it.status == "up").count() == SERVICES.len() - 1
    });
    let ours = began.elapsed().as_secs_f64();
    SERVICES.iter().for_each(|name| _ = cluster.run(&["delete", "-n", &project, name]).ok());
    wait_until("their removal", || docker.containers(), Vec::is_empty);

    let network =
        format!("networks: {{ default: {{ external: true, name: '{}' }} }}", docker.network);
    cluster.sandbox.write("network.yaml", network);
    let compose = |words: &[&str]| {
        output_of(
            Command::new("docker-compose")
                .args(["--file=compose.yaml", "--file=network.yaml"])
                .args(words)
                .current_dir(cluster.sandbox.path("")),
        )
    };
    let began = Instant::now();
    compose(&["up", "--wait", "--pull=never"]);
    let theirs = began.elapsed().as_secs_f64();
    compose(&["down"]);
    (ours, theirs)
}
