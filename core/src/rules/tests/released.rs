//! What the release stored keeps its meaning.

use bytes::Bytes;

use crate::consensus::{HardState, LogEntry, LogRun, Stored};
use crate::format::{Format, Level, fixtures};
use crate::model::RequestId;
use crate::model::refusal::{Refusal, RequestRefusal};
use crate::rules::command::{Command, Entry};
use crate::rules::snapshot;
use crate::state::backfill::{Census, Statement};
use crate::state::{Origin, State};
use crate::testing::cluster::Cluster;

type Indexed<T> = Vec<(u64, T)>;

/// A simulated run of the release: its log, and its snapshots with their indexes, oldest first.
fn run(name: &str) -> (Indexed<LogEntry>, Indexed<Bytes>) {
    let read = |file: &str| Bytes::from(fixtures::read(&format!("runs/{name}/{file}")));
    let state = |file: &String| Some((file.strip_prefix("state-")?.parse().ok()?, read(file)));
    let mut states: Vec<_> =
        fixtures::list(&format!("runs/{name}")).iter().filter_map(state).collect();
    states.sort();
    assert!(states.len() > 1, "{name}");
    (LogRun::decode(&read("log")).unwrap().0, states)
}

/// Each run is replayed from each of its snapshots to each later one.
#[test]
fn each_released_log_leads_to_the_state_that_it_led_to() {
    let names = fixtures::list("runs");
    assert!(names.len() > 10);
    for name in names {
        let (log, states) = run(&name);
        for (number, (last, released)) in states.iter().enumerate() {
            let expected = snapshot::decode(released).unwrap();
            assert!(snapshot::encode(&expected) == released, "{name} at {last} is written back");
            for (first, start) in &states[..number] {
                let entries = log.iter().filter(|(index, _)| first < index && index <= last);
                let (snapshot, entries) = (Some(start.clone()), entries.cloned().collect());
                let state: State =
                    Stored { snapshot, entries, ..Stored::default() }.replay().unwrap();
                let digests = [&state, &expected].map(snapshot::digest);
                assert_eq!(digests[0], digests[1], "{name}, from {first} to {last}");
            }
        }
    }
}

#[test]
fn a_state_has_the_same_digest_from_a_snapshot_of_either_version() {
    for (_, released) in fixtures::list("runs").iter().flat_map(|name| run(name).1) {
        let mut state = snapshot::decode(&released).unwrap();
        state.head.floor = 2;
        let [old, new] = Level::ALL.map(|level| snapshot::encode_at(&state, level));
        assert_eq!([old[0], new[0]], [1, 2]);
        for bytes in [old, new] {
            assert_eq!(
                snapshot::digest(&snapshot::decode(&bytes).unwrap()),
                snapshot::digest(&state)
            );
        }
    }
}

#[test]
fn a_digest_follows_a_refusals_code_and_not_its_words() {
    let digest = |find: &str, replace: &str| {
        let mut cluster = Cluster::new(&[1]);
        let command = Command::Refuse(Refusal::from(RequestRefusal::RequestIdReused));
        let (time, wall) = (cluster.state.time(), cluster.state.head.wall);
        let entry = Entry { time, wall, origin: None, deed: None, command };
        let mut bytes = entry.encode_at(Level::Two).unwrap().to_vec();
        let at = bytes.windows(find.len()).position(|it| it == find.as_bytes()).unwrap();
        bytes[at..at + find.len()].copy_from_slice(replace.as_bytes());
        let origin = Origin { id: RequestId(1), digest: 1 };
        cluster.run_for(Some(origin), Entry::decode(&bytes).unwrap().command).unwrap_err();
        (snapshot::digest(&cluster.state), cluster.state.requests.recall(origin))
    };
    let [same, reworded, recoded] =
        [digest("choose", "choose"), digest("choose", "invent"), digest("_reused", "_misled")];
    assert!(same.0 == reworded.0 && same.1 != reworded.1);
    assert_ne!(same.0, recoded.0);
}

#[test]
fn what_a_server_stores_or_verifies_extends_its_released_format() {
    fixtures::check::<Entry>();
    fixtures::check::<HardState>();
    fixtures::check::<LogRun>();
    fixtures::check::<Census>();
    fixtures::check::<Statement>();
}
