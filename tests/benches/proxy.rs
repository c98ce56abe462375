//! Requests a second through Berth's proxy and through nginx, in front of one backend. It needs wrk
//! and nginx.

use std::net::{SocketAddr, TcpStream};
use std::process::{Command, ExitCode};

use berth_tests::{
    Berth, Cluster, full_or_quick, is_benchmark, output_of, record_figure, wait_until,
};

const BERTH: Berth = Berth(env!("CARGO_BIN_EXE_berth-under-test"));
const GOAL: f64 = 0.8;

fn main() -> ExitCode {
    if !is_benchmark() {
        return ExitCode::SUCCESS;
    }
    let mut cluster = Cluster::new(BERTH.sandbox());
    let [backend, nginx, berth] = [(); 3].map(|()| cluster.sandbox.free_address());
    cluster.add("n1", &["--ingress-http", &berth.to_string()]);
    let serves = format!("server {{ listen {backend}; return 200 '{}'; }}", "x".repeat(1024));
    let proxies = format!(
        "upstream backend {{ server {backend}; keepalive 256; keepalive_requests 1000000000; }}
        server {{ listen {nginx} reuseport; location / {{
            proxy_pass http://backend; proxy_http_version 1.1; proxy_set_header Connection '';
            proxy_set_header Host $host; proxy_set_header X-Forwarded-For $remote_addr;
            proxy_set_header X-Forwarded-Proto $scheme; }} }}"
    );
    let command = |name: &str, workers: &str, servers: &str| {
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {name}.{kind};"))
            .concat();
        cluster.sandbox.write(
            &format!("{name}.conf"),
            format!(
                "daemon off; pid {name}.pid; worker_processes {workers}; events {{}}
            http {{ access_log off; keepalive_requests 1000000000; {temporary} {servers} }}"
            ),
        );
        [
            "nginx",
            "-e",
            "stderr",
            "-p",
            &cluster.sandbox.path("").display().to_string(),
            "-c",
            &format!("{name}.conf"),
        ]
        .map(String::from)
    };
    let port = format!("ports.http = {{ port = {}, hostnames = ['a.test'] }}", backend.port());
    cluster.apply(&format!(
        "[workload.backend]\ncommand = {:?}\n{port}",
        command("backend", "1", &serves)
    ));
    let words = command("proxy", "auto", &proxies);
    let _nginx = cluster.sandbox.spawn(
        "nginx",
        Command::new(&words[0]).args(&words[1..]).current_dir(cluster.sandbox.path("")),
    );
    wait_until("nginx", || TcpStream::connect(nginx), Result::is_ok);

    println!("{:>10} {:>10} {:>6}", "nginx", "berth", "ratio");
    let round = |_| {
        let [theirs, ours] = [nginx, berth].map(requests_a_second);
        println!("{theirs:>10.0} {ours:>10.0} {:>6.2}", ours / theirs);
        (ours / theirs, ours)
    };
    let (ratios, rates) = (0..full_or_quick(7, 3)).map(round).unzip();
    let [ratio, rate] = [ratios, rates].map(|mut values: Vec<f64>| {
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    });
    record_figure("Requests through the proxy", "/s", rate);
    println!("The median ratio is {ratio:.2}, and the goal is {GOAL:.2}.");
    if ratio < GOAL { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

fn requests_a_second(address: SocketAddr) -> f64 {
    let report = output_of(Command::new("wrk").args([
        "-t1",
        "-c64",
        full_or_quick("-d5s", "-d1s"),
        "-H",
        "Host: a.test",
        &format!("http://{address}/"),
    ]));
    assert!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
    report
        .lines()
        .find_map(|line| line.strip_prefix("Requests/sec:")?.trim().parse().ok())
        .expect("wrk gives a rate")
}
