//! `fleet`, at a small size.

use berth_sim::Fleet;

fn fleet() -> Fleet {
    let [workers, instances] = [100, 1050].map(|count: u32| count.try_into().unwrap());
    Fleet { workers, instances, seed: 0, charge_cpu: false, lose_quorum: false }
}

#[test]
fn workers_keep_their_leases_through_a_snapshot_and_a_leader_kill() {
    let result = fleet().run().unwrap();
    assert!(result.passed(), "{result}");
    // Only an election keeps a renewal waiting for this long.
    assert!(result.least_lease_left_seconds.unwrap() < 3.4, "{result}");
}

#[test]
fn a_lost_lease_fails_the_run() {
    let result = Fleet { lose_quorum: true, ..fleet() }.run().unwrap();
    let violation = result.violation.unwrap();
    assert!(violation.contains("lapse") || violation.contains("stopped"), "{violation}");
}
