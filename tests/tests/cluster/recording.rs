//! `--record`, with real nodes. The soak plays back what its nodes have recorded under faults.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use berth_recording::{Played, play};
use berth_tests::{Cluster, Signal};

use crate::{BERTH, IDLE, quick};

/// Fails unless the core does again what it did.
#[track_caller]
pub fn play_back(recording: &Path) -> Played {
    let played = play(File::open(recording).unwrap(), |_| {}).unwrap();
    if let Some(fault) = &played.fault {
        panic!("at input {} of {}, {fault}", played.inputs, recording.display());
    }
    played
}

#[test]
fn each_run_of_each_node_plays_back_and_no_secret_or_key_is_in_it() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    cluster.add("n1", &["--record", "n1.rec"]);
    cluster.add("w1", &["--record", "w1.rec", "--role", "worker"]);
    cluster.set_secret("password", "open sesame").ok();
    let keys =
        "replicas = 2\nsecrets = { A = 'password' }\nfiles = [{ path = 'b', secret = 'password' }]";
    cluster.apply(&quick("app", IDLE, keys));
    cluster.kill("w1");
    cluster.start("w1");
    cluster.run_line("secret rotate-key").ok();
    cluster.run_line("restart app").ok();
    let token = cluster.admin_token();
    for (node, runs) in [("w1", 2), ("n1", 1)] {
        cluster.stop(node, Signal::TERM);
        let path = cluster.sandbox.path(&format!("{node}.rec"));
        let played = play_back(&path);
        assert!(played.runs == runs && played.inputs > 20 && !played.is_cut_short, "{played:?}");
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);

        let keys = berth_base::identity::OwnKeys::of(&cluster.sandbox.path(node)).unwrap();
        let private = [&keys.sealing, &keys.census, &keys.wireguard].map(|key| &key.0[..]);
        let bytes = fs::read(&path).unwrap();
        let has = |part: &[u8]| bytes.windows(part.len()).any(|it| it == part);
        assert!(has(b"password") && !has(b"open sesame") && !has(token.as_bytes()));
        assert!(!private.into_iter().any(has));
    }
}

#[test]
fn a_full_recording_ends_and_is_moved_aside_and_another_file_is_left_alone() {
    let mut cluster = Cluster::new(BERTH.sandbox());
    cluster.add("n1", &["--record", "n1.rec", "--record-limit", "32KiB"]);
    let size = |cluster: &Cluster, name| fs::metadata(cluster.sandbox.path(name)).unwrap().len();
    for number in 0.. {
        cluster.set_secret("key", &number.to_string().repeat(500)).ok();
        if size(&cluster, "n1.rec") > 16 << 10 {
            break;
        }
    }
    cluster.set_secret("key", &"x".repeat(20_000)).ok();
    cluster.process("n1").unwrap().wait_to_print("it has reached --record-limit");
    cluster.apply(&quick("app", IDLE, ""));
    cluster.stop("n1", Signal::TERM);
    cluster.start("n1");
    cluster.wait_until_healthy();
    assert!(size(&cluster, "n1.rec.old") <= 32 << 10);
    assert_eq!(play_back(&cluster.sandbox.path("n1.rec.old")).runs, 1);

    cluster.stop("n1", Signal::TERM);
    cluster.sandbox.write("n1.rec", "my notes");
    cluster.start("n1");
    cluster.wait_for_end("n1").exits(1).says("cannot record to n1.rec: it is not a recording");
    assert_eq!(size(&cluster, "n1.rec"), 8);
}
