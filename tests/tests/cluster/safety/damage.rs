//! Seeded damage to each file of a stopped node's directory. The node is right, is mended, or refuses
//! with the file's name and the remedy.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use berth_tests::{Cluster, Signal, wait_for};
use rand::seq::{IndexedRandom, IteratorRandom};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::on_machine;
use crate::{BERTH, QUICK};

const TRIALS: usize = 250;
const REMEDIES: [&str; 5] = [
    "Put the file back",
    "put that back",
    "restore a backup",
    "and then remove",
    "remove that file",
];

/// Each resource notes it in `twice` if it starts while another copy is up.
fn workload(node: &str, dir: &Path) -> String {
    let dir = dir.display();
    format!(
        "[workload.db]\n{QUICK}\nnodes = ['{node}']\nvolumes = ['data']
        files = [{{ path = 'conf', content = 'text' }}, {{ path = 'key', secret = 'key' }}]
        ports.db = {{}}
        [workload.db.resource.daemon]
        start = ['sh', '-c', 'mkdir {dir}/up || echo script >> {dir}/twice']
        stop = ['rm', '-rf', '{dir}/up']
        [workload.db.resource.server]
        command = ['sh', '-c', '''exec 9> {dir}/lock; flock -n 9 || echo process >> {dir}/twice
            echo row | tee $BERTH_VOLUME_DATA/row; exec sleep 3000''']"
    )
}

/// The node's own files, by their paths in its directory, and none of an instance's data.
fn files(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let found = entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] });
    let mut found = Vec::from_iter(found.filter(|path| path.is_file() && !path.ends_with("row")));
    found.sort();
    found
}

/// Returns what it did.
fn damage(path: &Path, rng: &mut impl Rng) -> &'static str {
    let mut bytes = fs::read(path).unwrap();
    // Most of a store is zeroes that nothing reads.
    let used = (0..bytes.len()).filter(|&at| bytes[at] != 0).choose(rng);
    let (how, length) = match (rng.random_range(0..6), used) {
        (0..3, Some(at)) => {
            bytes[at] ^= 1 << rng.random_range(0..8);
            ("flipped", bytes.len())
        }
        (3, Some(at)) => ("cut", at),
        (4, _) => ("emptied", 0),
        _ => return fs::remove_file(path).map(|()| "removed").unwrap(),
    };
    fs::write(path, &bytes[..length]).map(|()| how).unwrap()
}

/// Starts the node. Returns what it said if it refuses, and otherwise once it has all the secrets and
/// runs the workload.
fn start(cluster: &mut Cluster, node: &str, secrets: usize) -> Option<String> {
    cluster.start(node);
    let address = cluster.address(node);
    let look = || {
        let process = cluster.process(node).unwrap();
        let (ended, said) = (!process.is_running(), process.output().text());
        assert!(!said.contains("panicked"), "{said}");
        if ended || said.contains("and then remove") {
            return Ok(Some(said));
        }
        if std::net::TcpStream::connect(address).is_err() {
            return Err(said);
        }
        let listed = cluster.run_line(&format!("secret list --addr {address} --json"));
        if listed.code != Some(0) {
            return Err(said);
        }
        let items = listed.json::<serde_json::Value>()["items"].as_array().unwrap().len();
        assert_eq!(items, secrets, "it has forgotten a change: {said}");
        let runs = cluster.run_line("exec db -- true").code == Some(0);
        if runs { Ok(None) } else { Err(said) }
    };
    wait_for("the node to run or to refuse", look, |seen| seen.clone().ok())
}

fn trials(nodes: usize, seed: u64) -> BTreeMap<&'static str, usize> {
    let (mut cluster, mut rng) = (BERTH.cluster(nodes), ChaCha8Rng::seed_from_u64(seed));
    let (node, mut outcomes) = (format!("n{nodes}"), BTreeMap::new());
    let dir = cluster.sandbox.path(&node);
    on_machine(&cluster, "cp n1/admin.toml admin.toml");
    cluster.config = "admin.toml".to_owned();
    cluster.run_line("settings --lease 30s").ok();
    cluster.set_secret("key", "sesame").ok();
    cluster.run_line(&format!("volume create data --size 1MiB --node {node}")).ok();
    cluster.apply(&workload(&node, &cluster.sandbox.path("")));
    for trial in 0.. {
        if outcomes.values().sum::<usize>() == TRIALS {
            break;
        }
        cluster.set_secret(&format!("s{trial}"), "acknowledged").ok();
        let all = files(&dir);
        let is_store = trial % 3 == 0;
        let path =
            if is_store { dir.join("store.redb") } else { all.choose(&mut rng).unwrap().clone() };
        // Only a new keeper reads the records.
        match (path.parent().unwrap().ends_with("held"), rng.random()) {
            (true, _) => cluster.kill_everything(&node),
            (_, true) => cluster.kill(&node),
            (_, false) => _ = cluster.stop(&node, Signal::TERM),
        }
        let Ok(sound) = fs::read(&path) else {
            assert_eq!(start(&mut cluster, &node, trial + 2), None);
            continue;
        };
        let how = damage(&path, &mut rng);
        let name = path.file_stem().unwrap().to_str().unwrap().to_owned();
        println!("{trial}: {} is {how}", path.display());
        let outcome = match start(&mut cluster, &node, trial + 2) {
            Some(said) => {
                assert!(
                    said.contains(&name) && REMEDIES.iter().any(|it| said.contains(it)),
                    "{said}"
                );
                assert!(nodes == 1 || name != "store", "it was not mended: {said}");
                fs::write(&path, &sound).unwrap();
                match cluster.process(&node).unwrap().is_running() {
                    true => cluster.kill(&node),
                    false => _ = cluster.wait_for_end(&node),
                }
                assert_eq!(start(&mut cluster, &node, trial + 2), None);
                "refused"
            }
            None if fs::remove_file(dir.join("store.redb.damaged")).is_ok() => "mended",
            None => "right",
        };
        // These matter only when an instance is prepared or the test looks for the keeper.
        if ["disks", "local"].iter().any(|it| path.parent().unwrap().ends_with(it))
            || path.ends_with("keeper.pid")
        {
            fs::write(&path, &sound).unwrap();
        }
        *outcomes.entry(outcome).or_default() += 1;
        assert!(!cluster.sandbox.path("twice").exists(), "two copies ran");
    }
    println!("{outcomes:?}");
    outcomes
}

#[test]
#[ignore = "takes minutes"]
fn a_lone_node_is_right_or_refuses_after_any_damage() {
    assert!(trials(1, 1).keys().eq(&["refused", "right"]));
}

#[test]
#[ignore = "takes minutes"]
fn one_node_of_three_is_right_or_mended_or_refuses_after_any_damage() {
    assert!(trials(3, 2).keys().eq(&["mended", "refused", "right"]));
}

#[test]
fn a_store_that_is_cut_short_or_has_another_command_is_refused_by_name() {
    let mut cluster = BERTH.cluster(1);
    cluster.apply(&crate::quick("db", "exec sleep 31337", ""));
    cluster.kill("n1");
    let path = cluster.sandbox.path("n1/store.redb");
    let sound = fs::read(&path).unwrap();
    let mut changed = sound.clone();
    (0..sound.len())
        .filter(|&at| sound[at..].starts_with(b"31337"))
        .for_each(|at| changed[at] ^= 1);
    for damaged in [&changed[..], &sound[..sound.len() / 2]] {
        fs::write(&path, damaged).unwrap();
        cluster.start("n1");
        cluster.wait_for_end("n1").exits(1).says("store.redb is damaged").says("restore a backup");
        assert!(fs::read(&path).unwrap() == damaged, "it was written to");
    }
}
