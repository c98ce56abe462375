//! Tests of which servers vote.

use crate::leader::SWAP_AFTER;
use crate::model::{FOUNDER, Profile};
use crate::rules::command::Command;
use crate::rules::lease::LeaseCommand;
use crate::state::Mode;
use crate::testing::cluster::{Cluster, join, profile, token};

#[test]
fn voters_rise_to_the_largest_odd_number_within_the_setting() {
    for (servers, expected) in [(1, 1), (2, 1), (3, 3), (4, 3), (5, 5), (7, 5)] {
        let mut cluster = Cluster::new(&vec![4; servers]);
        cluster.balance(&[]);
        assert_eq!(cluster.voters().len(), expected, "{servers} servers");
    }
}

#[test]
fn a_second_voter_waits_until_a_third_has_caught_up() {
    let mut cluster = Cluster::new(&[4, 4, 4]);
    cluster.balance(&[3]);
    assert_eq!(cluster.voters(), [1]);
}

#[test]
fn voters_are_added_only_once_the_founder_can_be_failed_over() {
    let mut cluster = Cluster::new(&[4]);
    for number in [2, 3] {
        cluster.change(token(number)).unwrap();
        cluster.admit(join(number, profile(4)));
        cluster.acquire(number.into());
    }
    cluster.rotate();
    assert!(cluster.balance(&[]).is_empty());
    let (node, lease) = (FOUNDER, cluster.state.members.get(FOUNDER).unwrap().lease.unwrap());
    let lower = LeaseCommand::Lower { node, lease: lease.id, terms: lease.terms };
    cluster.run(Command::Lease(lower)).unwrap();
    assert_eq!(cluster.balance(&[]), [vec![1, 2], vec![1, 2, 3]]);
}

#[test]
fn a_dead_voter_gives_way_after_a_while_and_only_to_a_learner_that_was_promoted_first() {
    let mut cluster = Cluster::new(&[4; 4]);
    cluster.balance(&[]);
    cluster.lose(2);
    assert!(cluster.balance(&[2]).is_empty());
    cluster.wait(SWAP_AFTER.as_secs());
    assert!(cluster.balance(&[2, 4]).is_empty());
    assert_eq!(cluster.balance(&[2]), [vec![1, 2, 3, 4], vec![1, 3, 4]]);
}

#[test]
fn voters_are_spread_over_zones() {
    let in_zone =
        |zone: &str| Profile { labels: [("zone".into(), zone.into())].into(), ..profile(4) };
    let mut cluster = Cluster::of(["a", "a", "b", "c"].map(in_zone));
    cluster.balance(&[4]);
    assert_eq!(cluster.voters(), [1, 2, 3]);
    cluster.balance(&[]);
    assert_eq!(cluster.voters(), [1, 3, 4]);
}

#[test]
fn a_server_that_only_replicates_never_votes() {
    let mut cluster = Cluster::new(&[4, 4]);
    let mut replica = join(3, profile(4));
    replica.node.mode = Mode::Replicate;
    cluster.change(token(3)).unwrap();
    assert_eq!(cluster.admit(replica), "done");
    cluster.acquire(3);
    cluster.rotate();
    assert!(cluster.balance(&[]).is_empty());
}
