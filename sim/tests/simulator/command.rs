use std::process::Command;

use serde_json::Value;

/// The exit code, and all that was printed.
pub fn sim(arguments: &[&str]) -> (i32, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_berth-sim")).args(arguments).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text)
}

pub fn json(arguments: &[&str]) -> (i32, Value) {
    let (code, text) = sim(&[arguments, &["--json"]].concat());
    (code, serde_json::from_str(&text).expect(&text))
}

#[test]
fn a_seed_has_the_same_trace_hash_in_separate_processes() {
    let hashes = ["1", "2", "3", "4"].map(|seed| {
        let [first, second] = [(); 2].map(|()| json(&["replay", seed]).1["trace_hash"].clone());
        assert_eq!(first, second);
        first.as_str().unwrap().to_owned()
    });
    assert!(hashes[1..].iter().all(|hash| *hash != hashes[0]));
    let here = berth_sim::run(berth_sim::generate(1, None)).trace.hash;
    assert_eq!(format!("{here:016x}"), hashes[0]);
}

#[test]
fn a_printed_scenario_runs_as_its_seed_does() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, sim(&["print", "4"]).1).unwrap();
    let [ran, replayed] = [["run", file.path().to_str().unwrap()], ["replay", "4"]];
    assert_eq!(json(&ran), json(&replayed));
}

#[test]
fn a_sweep_fails_on_an_unreached_mark_only_when_asked_to() {
    let (code, totals) = json(&["sweep", "--seeds", "0..2"]);
    assert_eq!((code, &totals["seeds"], &totals["failed"]), (0, &2.into(), &Value::Array(vec![])));
    for key in ["partitions", "simulated_seconds", "wall_seconds", "threads"] {
        assert!(totals[key].is_number(), "{key}");
    }
    let (code, text) = sim(&["sweep", "--seeds", "0..2", "--require-marks"]);
    assert!(code == 1 && text.contains("Never reached: "), "{text}");
}

#[test]
fn a_failure_that_a_sweep_finds_can_be_replayed_shrunk_and_run() {
    let (code, totals) = json(&["sweep", "--seeds", "0..10", "--break", "lying-disk"]);
    assert_eq!(code, 1);
    let seed = totals["failed"][0].to_string();
    let (code, text) = sim(&["replay", &seed, "--break", "lying-disk"]);
    assert_eq!(code, 1);
    assert!(
        text.contains("Broken rule: durability") && text.contains("begins: lying_disk"),
        "{text}"
    );
    assert!(text.contains(&format!("cargo sim replay {seed} --break lying-disk")), "{text}");

    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("small.toml");
    let file = file.to_str().unwrap();
    let (_, shrunk) = json(&["shrink", &seed, "--break", "lying-disk", "--out", file]);
    let (code, again) = json(&["run", file]);
    assert_eq!((code, &again["trace_hash"]), (1, &shrunk["trace_hash"]));
}

#[test]
fn a_failure_that_a_hunt_finds_is_a_file_that_fails_again() {
    let directory = tempfile::tempdir().unwrap();
    let out = directory.path().to_str().unwrap();
    let (code, found) = json(&["hunt", "--from", "0", "--break", "lying-disk", "--out", out]);
    assert_eq!(code, 1);
    for file in found["failed"].as_array().unwrap().iter().take(3) {
        assert_eq!(sim(&["run", file.as_str().unwrap()]).0, 1);
    }
}

#[test]
fn a_file_saved_on_windows_under_any_name_runs_the_same() {
    let plain = crate::scenarios_dir().join("failed_or_hung_fence_blocks_the_takeover.toml");
    let text = std::fs::read_to_string(&plain).unwrap().replace('\n', "\r\n");
    let directory = tempfile::TempDir::with_prefix("my scénarios ").unwrap();
    let saved = directory.path().join("panne à 東京.toml");
    std::fs::write(&saved, format!("\u{feff}# Nœud\r\n{text}")).unwrap();
    let [plain, saved] = [plain, saved].map(|path| json(&["run", path.to_str().unwrap()]));
    assert!(plain.1["trace_hash"].is_string());
    assert_eq!((saved.0, &saved.1["trace_hash"]), (0, &plain.1["trace_hash"]));
}

#[test]
fn bad_usage_and_bad_files_exit_with_2() {
    assert_eq!(sim(&["sweep", "--seeds", "5..5"]).0, 2);
    assert_eq!(sim(&["run", "no-such-file.toml"]).0, 2);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "[cluster]\nsevrers = 3\n").unwrap();
    let path = file.path().to_str().unwrap();
    let (code, text) = sim(&["run", path]);
    assert!(code == 2 && text.contains(&format!("{path}:2:1: unknown field")), "{text}");
}
