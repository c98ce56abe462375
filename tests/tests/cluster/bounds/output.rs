//! What workloads and commands print.

use serde_json::Value;

use crate::{BERTH, quick};

fn letters(count: usize) -> String {
    format!("head -c {count} /dev/zero | tr '\\0' x")
}

#[test]
fn a_longer_line_is_split_and_more_output_of_a_command_is_cut() {
    let cluster = BERTH.cluster(1);
    let [at, past] = [16 << 10, (16 << 10) + 1].map(letters);
    cluster.apply(&quick(
        "db",
        &format!("{at}; echo; {past}; echo; echo done; exec sleep 300"),
        "",
    ));
    let log = cluster.wait_for_log("db", "done");
    let lengths = Vec::from_iter(log.lines().map(|line| line.matches('x').count()));
    assert_eq!(lengths, [16 << 10, 16 << 10, 1, 0]);

    for more in [0, 1] {
        let words = ["--json", "exec", "db", "--", "sh", "-c", &letters((16 << 20) + more)];
        let answer: Value = cluster.run(&words).ok().json();
        assert_eq!(answer["stdout"].as_str().unwrap().len(), 16 << 20);
        assert_eq!(answer["truncated"], more == 1);
    }
}
