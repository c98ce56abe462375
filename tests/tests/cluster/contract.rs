//! schemathesis holds a node to its own OpenAPI document. The node is only a server, so nothing
//! that is submitted can run.

use std::env;
use std::process::Command;

use berth_tests::{Cluster, output_of};
use serde_json::Value;

use crate::{BERTH, script};

const CONFIG: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/contract/schemathesis.toml");
/// `BERTH_SCHEMATHESIS` replaces them, for a longer run.
const FLAGS: &str = "--phases examples,fuzzing --max-examples 5";

#[test]
#[ignore = "needs curl, and schemathesis from tests/contract/requirements.txt"]
fn schemathesis_finds_no_server_error_and_no_mismatch() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    cluster.add("n1", &["--role", "server"]);
    let (sandbox, url) = (&cluster.sandbox, format!("https://{}", cluster.address("n1")));
    let idle = |name| script(name, "true", "replicas = 0\nmax_age = '1h'");
    cluster.apply(&["db", "spare"].map(idle).concat());
    sandbox.write("held.toml", idle("held"));
    for command in [
        "pool set nfs --size 1TiB",
        "volume create db --pool nfs --size 1GiB",
        "volume create spare --pool nfs --size 1GiB",
        "reserve held.toml --name db --ttl 1h",
        "api-token create spare --role reader",
    ] {
        cluster.run_line(command).ok();
    }
    let tool = |name| {
        let mut command = Command::new(name);
        command.current_dir(sandbox.path("")).env_clear();
        command.env("PATH", env::var_os("PATH").unwrap()).env("HOME", sandbox.path(""));
        command
    };

    let document = output_of(tool("curl").args(["-fsSk", &format!("{url}/v1/openapi.json")]));
    sandbox.write("openapi.json", without_idempotency_keys(&document));
    let output = tool("schemathesis")
        .env("BERTH_TOKEN", cluster.admin_token())
        .args(["--no-color", "--config-file", CONFIG, "run", "openapi.json", "--url", &url])
        .args(env::var("BERTH_SCHEMATHESIS").as_deref().unwrap_or(FLAGS).split_whitespace())
        .output()
        .expect("schemathesis is on the PATH");
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    println!("{report}");
    assert!(output.status.success() && report.contains("Tested: "));
}

/// It would send the same few keys with every change, which would then be refused for that alone.
fn without_idempotency_keys(document: &str) -> String {
    let mut document: Value = serde_json::from_str(document).unwrap();
    for path in document["paths"].as_object_mut().unwrap().values_mut() {
        for operation in path.as_object_mut().unwrap().values_mut() {
            let parameters = operation["parameters"].as_array_mut().unwrap();
            parameters.retain(|one| one["$ref"] != "#/components/parameters/IdempotencyKey");
        }
    }
    document.to_string()
}
