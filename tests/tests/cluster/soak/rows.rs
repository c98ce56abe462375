//! A container that adds numbered rows to a volume, and the judge of whether any has been lost.

use std::fs;
use std::path::PathBuf;

use berth_tests::{Cluster, Sandbox, Witness, wait_for};

use crate::json;

pub const VOLUME: &str = "data";
/// It goes on from the last row in the volume, and tells of each once it is written. A row's length
/// divides a page, so a full disk takes all of it or none. BusyBox's `printf` would not say which.
const WRITER: &str = r#"cd $BERTH_VOLUME_DATA; until touch rows; do sleep 0.2; done; n=$(wc -l < rows)
    while sleep 0.2; do echo $(printf %015d $((n + 1))) >> rows && n=$((n + 1)) && echo $n >> /told; done"#;

pub struct Rows {
    told: PathBuf,
}

impl Rows {
    pub fn new(sandbox: &Sandbox) -> Self {
        sandbox.write("told", "");
        Self { told: sandbox.path("told") }
    }

    /// The tables of the volume and of its workload, in whose container the witness runs too.
    pub fn toml(&self, witness: &Witness, more: &str) -> String {
        let program = format!("({WRITER}) & exec {}", witness.command().join(" "));
        let mounts = format!("{}, {{ host = {:?}, path = '/told' }}", witness.mounts(), self.told);
        let keys = format!("{more}\nvolumes = ['{VOLUME}']\nmounts = [{mounts}]");
        format!("[volume.{VOLUME}]\n{}", crate::script(witness.name(), &program, &keys))
    }

    /// A writer that finds a row missing tells of its number again.
    pub fn judge(&self) {
        assert_eq!(first_repeat(&self.told()), None, "a row was lost");
    }

    /// For a volume that has no writer any more. Returns how many rows it has.
    pub fn judge_finally(&self, cluster: &Cluster) -> usize {
        let volumes = || json(cluster, &["volume", "list"])["items"].take();
        let volume = wait_for("a move to end", volumes, |all| {
            all.get(1).is_none().then(|| all[0].clone()).filter(|it| it["transfer"].is_null())
        });
        let [node, source] =
            [&volume["nodes"][0], &volume["source"]].map(|it| it.as_str().unwrap());
        let rows = numbers(cluster.sandbox.path(&format!("{node}/pools/local/{source}/rows")));
        let told = self.told().pop().expect("it has told of a row");
        assert!(is_whole(&rows, told), "it told of {told} rows, and the volume has {rows:?}");
        rows.len()
    }

    fn told(&self) -> Vec<usize> {
        numbers(self.told.clone())
    }
}

fn numbers(file: PathBuf) -> Vec<usize> {
    let text = fs::read_to_string(file).unwrap();
    text.split_inclusive('\n')
        .filter_map(|line| Some(line.strip_suffix('\n')?.parse().unwrap()))
        .collect()
}

fn first_repeat(told: &[usize]) -> Option<[usize; 2]> {
    told.array_windows().find(|[earlier, later]| later <= earlier).copied()
}

fn is_whole(rows: &[usize], told: usize) -> bool {
    rows.len() >= told && rows.iter().copied().eq(1..=rows.len())
}

#[test]
fn a_number_that_is_told_again_and_a_volume_that_is_short_or_has_a_gap_are_caught() {
    assert_eq!([[1, 2, 4], [1, 2, 2]].map(|told| first_repeat(&told)), [None, Some([2, 2])]);
    let verdicts = [&[1, 2, 3][..], &[1, 2], &[1], &[1, 3]].map(|rows| is_whole(rows, 2));
    assert_eq!(verdicts, [true, true, false, false]);
}
