use super::*;
use crate::lease::LeaseCommand;
use crate::request::Change;
use crate::state::Command;
use crate::state::testing::{Cluster, join, profile};

fn with_token() -> Cluster {
    let mut cluster = Cluster::new(&[4]);
    cluster.change(Change::CreateJoinToken(TokenHash([2; 32]))).unwrap();
    cluster
}

#[test]
fn a_join_can_be_retried_by_the_same_key_and_by_no_other() {
    let mut cluster = with_token();
    for _ in 0..2 {
        assert_eq!(
            cluster.change(Change::Join(Box::new(join(2, profile(4))))),
            Ok(Outcome::Joined(NodeId(2)))
        );
    }
    let other = Join { key: KeyFingerprint([9; 32]), ..join(2, profile(4)) };
    assert_eq!(
        cluster.change(Change::Join(Box::new(other))),
        Err(MembershipRefusal::JoinTokenUsed.into())
    );
}

#[test]
fn a_taken_name_is_refused_and_the_token_is_not_spent() {
    let mut cluster = with_token();
    let name: NodeName = "n1".parse().unwrap();
    let namesake = Join { name: name.clone(), ..join(2, profile(4)) };
    assert_eq!(
        cluster.change(Change::Join(Box::new(namesake))),
        Err(MembershipRefusal::NodeNameTaken(name).into())
    );
    assert!(cluster.change(Change::Join(Box::new(join(2, profile(4))))).is_ok());
}

#[test]
fn a_join_token_expires() {
    let mut cluster = with_token();
    cluster.wait(JOIN_TOKEN_TTL.as_secs());
    let refusal = cluster.change(Change::Join(Box::new(join(2, profile(4)))));
    assert_eq!(refusal, Err(MembershipRefusal::JoinTokenInvalid.into()));
}

#[test]
fn voters_rise_to_the_largest_odd_number_within_the_setting() {
    for (servers, expected) in [(1, 1), (2, 1), (3, 3), (4, 3), (5, 5), (7, 5)] {
        let mut cluster = Cluster::new(&vec![4; servers]);
        while let Some(node) = next_voter(&cluster.state, |_| true) {
            cluster.run(Command::Membership(MembershipCommand::MakeVoter(node))).unwrap();
        }
        let voters = cluster.state.servers().filter(|s| s.raft_role == Some(RaftRole::Voter));
        assert_eq!(voters.count(), expected, "{servers} servers");
    }
}

#[test]
fn a_second_voter_waits_until_a_third_has_caught_up() {
    let cluster = Cluster::new(&[4, 4, 4]);
    assert_eq!(next_voter(&cluster.state, |node| node == NodeId(2)), None);
}

#[test]
fn voters_are_added_only_once_the_founder_can_be_failed_over() {
    let mut cluster = Cluster::new(&[4]);
    for number in [2, 3] {
        cluster.change(Change::CreateJoinToken(TokenHash([number; 32]))).unwrap();
        cluster.change(Change::Join(Box::new(join(number, profile(4))))).unwrap();
        cluster.acquire(number.into());
    }
    assert_eq!(next_voter(&cluster.state, |_| true), None);
    let (node, lease) = (NodeId(1), cluster.state.member(NodeId(1)).unwrap().lease.unwrap());
    let lower = LeaseCommand::Lower { node, lease: lease.id, terms: lease.terms };
    cluster.run(Command::Lease(lower)).unwrap();
    assert_eq!(next_voter(&cluster.state, |_| true), Some(NodeId(2)));
}

#[test]
fn a_leader_turns_no_node_off_until_it_has_committed_an_entry_since_the_attempt_came_due() {
    use crate::state::testing::spec;
    let mut cluster = Cluster::new(&[4, 4]);
    let agent = FenceAgent { command: vec!["fence".to_owned()], options: BTreeMap::new() };
    cluster.change(Change::SetFenceAgent("n1".parse().unwrap(), Some(agent))).unwrap();
    let mut db = spec("db", crate::workload::Topology::Failover, 1);
    db.recovery.stonith = true;
    cluster.start(db);
    cluster.lose(1);

    let (mut fencer, now, future) = (Fencer::default(), crate::time::Instant::ZERO, &cluster.state);
    fencer.refresh(NodeId(1), future, now);
    assert!(fencer.wants_proof(future, now));
    for (ahead, attempts) in [(0, 0), (1, 1)] {
        let (applied, mut effects) = (Version(future.version().0 + ahead), Vec::new());
        fencer.poll(future, applied, now, &mut crate::node::Outbox::new(NodeId(2), &mut effects));
        assert_eq!(effects.len(), attempts);
    }
}
