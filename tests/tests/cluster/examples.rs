//! Every workload file that the manual shows really runs.
//!
//! An example may have comments of the form `# $ berth ...`. That of `apply` gives its flags, after
//! the file's name. The others are run first. One with `# needs ...` must only be a valid file.

use std::fs;
use std::path::{Path, PathBuf};

use berth_tests::{Cluster, Status};
use serde_json::Value;

use crate::{BERTH, EXAMPLES};

struct Example {
    /// Says where it comes from.
    file: String,
    text: String,
}

#[test]
fn every_example_of_the_manual_comes_up() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    for node in ["n1", "n2", "n3"] {
        cluster.add(node, &["--pool", "name=local,class=disk,size=10GiB"]);
    }
    cluster.wait_until_healthy();
    let mut examples = Vec::new();
    for path in files_in(Path::new(EXAMPLES)) {
        let (file, text) = (name_of(&path), fs::read_to_string(&path).unwrap());
        cluster.sandbox.write(&file, &text);
        examples.extend(file.ends_with(".toml").then_some(Example { file, text }));
    }
    let docs = Path::new(EXAMPLES).parent().unwrap();
    let pages = files_in(docs).into_iter().chain([docs.with_file_name("README.md")]);
    examples.extend(pages.flat_map(|page| examples_in(&page)));
    for known in ["hello.toml", "README.md", "workloads.md"] {
        assert!(examples.iter().any(|one| one.file.starts_with(known)), "none found in {known}");
    }
    examples.iter().for_each(|example| try_out(&cluster, example));
}

fn try_out(cluster: &Cluster, Example { file, text }: &Example) {
    cluster.sandbox.write(file, text);
    let mut arguments = vec![file.as_str()];
    for line in text.lines().filter_map(|line| line.strip_prefix("# $ berth ")) {
        match &Vec::from_iter(line.split_whitespace())[..] {
            ["apply", _, flags @ ..] => arguments.extend(flags),
            words => _ = cluster.run(words).ok(),
        }
    }
    if text.lines().any(|line| line.starts_with("# needs ")) {
        let planned = cluster.run(&[&["plan"], &arguments[..]].concat());
        return assert!(matches!(planned.code, Some(0 | 1)), "{planned:?}");
    }
    let run = |command| cluster.run(&[&[command, "--json"], &arguments[..]].concat()).ok();
    let plan: Value = run("plan").json();
    run("apply");

    let workloads = plan["workloads"].as_array().unwrap();
    let name = |workload: &Value| workload["name"].as_str().unwrap().to_owned();
    let is_idle = |change: &Value| change["key"] == "job" || change["key"] == "disabled";
    let is_as_meant = |status: &Status, workload: &Value| {
        let idle = workload["changes"].as_array().unwrap().iter().any(is_idle);
        status.workload(&name(workload)).is_some_and(|found| idle || found.status == "up")
    };
    let all_up = |status: &Status| workloads.iter().all(|workload| is_as_meant(status, workload));
    cluster.wait_until(&format!("{file} to be up"), all_up);

    for workload in workloads {
        let namespace = workload["namespace"].as_str().unwrap();
        cluster.run(&["delete", "--detach", "--namespace", namespace, &name(workload)]).ok();
    }
    cluster.wait_until(&format!("{file} to be deleted"), |status| status.workloads.is_empty());
}

/// The TOML blocks that declare a workload, other than the simulator's scenarios.
fn examples_in(page: &Path) -> Vec<Example> {
    let text = fs::read_to_string(page).unwrap();
    let (mut lines, mut examples) = ((1..).zip(text.lines().map(str::trim_start)), Vec::new());
    while let Some((start, _)) = lines.find(|(_, line)| line.starts_with("```toml")) {
        let block = lines.by_ref().map(|(_, line)| line).take_while(|&line| line != "```");
        let text: String = block.flat_map(|line| [line, "\n"]).collect();
        if text.contains("[workload.") && !text.contains("[[step]]") {
            examples.push(Example { file: format!("{}-line-{start}", name_of(page)), text });
        }
    }
    examples
}

fn files_in(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = entries.filter(|path| path.is_file()).collect();
    files.sort();
    files
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap().to_str().unwrap().to_owned()
}
