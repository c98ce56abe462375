//! Tests of backfill, from unclaimed records to adoption and abort.

use std::sync::Arc;

use super::BackfillChange;
use crate::leader::{preview_step, statement, summons};
use crate::model::spec::{Finder, OnDisconnect, Spec, Topology};
use crate::model::{Found, LeaseId, MAX_RECORDS, MilliCpu, NodeId, PlanPhase, Seen, Signed};
use crate::rules::command::Command;
use crate::rules::membership::Departure;
use crate::rules::orchestration::Intent;
use crate::rules::revival::Revival;
use crate::rules::snapshot;
use crate::state::backfill::{Action, Census};
use crate::testing::Pretend;
use crate::testing::cluster::{
    ADMIN, Cluster, code_of, group, name, newcomer, profile, revised, spec,
};
use crate::wire::Change;

const START: Intent = Intent::Start { recursive: false };

fn service(name: &str) -> Spec {
    let mut spec = spec(name, Topology::Failover, 1);
    let finder = Finder::Pidfile { path: format!("/run/{name}.pid"), program: None };
    spec.adoption.finders.insert("main".parse().unwrap(), finder);
    spec
}

fn record(spec: Spec) -> Change {
    Change::Backfill(BackfillChange::Record(group([spec])))
}

fn release() -> Change {
    Change::Backfill(BackfillChange::Release(name("db")))
}

fn publish() -> Action {
    Action::Publish { home_region: "east".into() }
}

fn collect() -> Action {
    Action::Collect("p".into())
}

fn adopt() -> Action {
    Action::Adopt("p".into())
}

fn done() -> Action {
    Action::Done("p".into())
}

fn abort() -> Action {
    Action::Abort("p".into())
}

/// A cluster with two nodes, a published roster, and these specs as unclaimed records.
fn published(specs: impl IntoIterator<Item = Spec>) -> Cluster {
    let mut cluster = Cluster::new(&[2, 2]);
    specs.into_iter().for_each(|spec| assert_eq!(cluster.code(record(spec)), "done"));
    assert_eq!(cluster.step(publish()), "done");
    cluster
}

/// A cluster whose plan `p` has a report from each node. `running` has the names and pids that each
/// found.
fn collected(specs: impl IntoIterator<Item = Spec>, running: [&[(&str, u32)]; 2]) -> Cluster {
    let mut cluster = published(specs);
    assert_eq!(cluster.step(collect()), "done");
    (1..).zip(running).for_each(|(node, running)| cluster.look(node, running));
    cluster
}

impl Cluster {
    fn signed(&self, action: Action) -> Change {
        let step = Signed::new(statement(&self.state, action), &Pretend::key(Pretend::RECOVERY));
        Change::Backfill(BackfillChange::Step(Box::new(step)))
    }

    /// Takes the step, and asserts that a dry run says the same.
    fn step(&mut self, action: Action) -> &'static str {
        let previewed = preview_step(&self.state, &action).map_or_else(code_of, |_| "done");
        assert_eq!(self.code(self.signed(action)), previewed);
        previewed
    }

    fn census(&self, node: u64, running: &[(&str, u32)]) -> Census {
        let lease = self.state.members.get(NodeId(node)).unwrap().lease.unwrap().id;
        let inquiry = summons(&self.state, NodeId(node)).unwrap().inquiry(lease);
        let seen = inquiry.searches.iter().map(|search| {
            let &(_, pid) = running.iter().find(|(one, _)| search.record == name(one))?;
            Some(Seen { found: Some(Found::Process { pid, started: 1, boot: 1 }), warning: None })
        });
        inquiry.answer(Ok(seen.collect()))
    }

    fn submit(&mut self, node: u64, census: Census, key: u64) -> &'static str {
        let report = Arc::new(Signed::new(census, &Pretend::key(key)));
        self.run(Command::Census(NodeId(node), report)).map_or_else(code_of, |_| "done")
    }

    fn look(&mut self, node: u64, running: &[(&str, u32)]) {
        assert_eq!(self.submit(node, self.census(node, running), node), "done");
    }

    fn try_to(&mut self, workload: &str, intent: Intent) -> &'static str {
        self.code(Change::Orchestrate(name(workload), intent))
    }

    fn phase(&self) -> PlanPhase {
        self.state.backfill.plan().unwrap().phase
    }
}

#[test]
fn a_record_is_adopted_where_it_runs_and_its_file_then_changes_nothing() {
    let mut cluster = collected([service("db"), service("old")], [&[], &[("db", 7)]]);
    cluster.settle();
    assert_eq!(cluster.summary("db"), "");
    assert_eq!((cluster.step(adopt()), cluster.phase()), ("done", PlanPhase::Adopting));
    cluster.settle();
    assert_eq!((cluster.summary("db").as_str(), cluster.phase()), ("running n2", PlanPhase::Done));
    let digest = cluster.state.backfill.revision();
    assert_eq!([collect(), adopt(), done(), publish()].map(|step| cluster.step(step)), ["done"; 4]);
    assert_eq!(cluster.state.backfill.revision(), digest);

    cluster.start(service("db"));
    let [grant] = &cluster.placements("db")[..] else { panic!() };
    assert!(grant.found.is_some() && !grant.is_fenced());
    assert_eq!(grant.revision.spec.nodes, ["n2".parse().unwrap()]);
    assert_eq!(cluster.try_to("old", START), "done");
    cluster.settle();
    assert_eq!(cluster.summary("old"), "running n1");
}

#[test]
fn a_fenced_adoption_waits_for_its_nodes_word_before_it_fails_over() {
    let mut db = service("db");
    (db.adoption.disconnect_given, db.template.on_disconnect) = (true, OnDisconnect::Stop);
    let mut cluster = collected([db], [&[], &[("db", 7)]]);
    cluster.step(adopt());
    cluster.lose(2);
    cluster.settle();
    assert_eq!(cluster.summary("db"), "reserved n1, lost n2");
    cluster.acquire(2);
    assert!(cluster.placements("db")[0].is_revoked());
}

#[test]
fn a_step_needs_a_good_id_a_roster_its_floor_and_the_root_key() {
    let mut cluster = Cluster::new(&[2, 2]);
    assert_eq!([collect(), adopt(), done()].map(|it| cluster.step(it)), ["roster_unpublished"; 3]);
    assert_eq!(cluster.step(Action::Publish { home_region: String::new() }), "invalid_region");
    let forged = Signed::new(statement(&cluster.state, publish()), &Pretend::key(1));
    assert_eq!(
        cluster.code(Change::Backfill(BackfillChange::Step(forged.into()))),
        "wrong_root_key"
    );
    let early = cluster.signed(collect());
    cluster.step(publish());
    assert_eq!(cluster.code(early), "plan_changed");
    for id in ["", ".", "..", "A", "a/b", &"a".repeat(65)] {
        assert_eq!(cluster.step(Action::Collect(id.into())), "invalid_plan_id");
    }
    assert_eq!([adopt(), done(), abort()].map(|it| cluster.step(it)), ["plan_not_found"; 3]);
    cluster.step(collect());
    assert_eq!(cluster.step(Action::Collect("q".into())), "plan_open");
    cluster.state.head.floor += 1;
    assert_eq!(cluster.step(adopt()), "node_below_floor");
    cluster.state.head.floor -= 2;
    assert_eq!(cluster.step(done()), "floor_changed");
    assert_eq!(cluster.step(abort()), "done");
    cluster.state.head.floor += 1;
    assert_eq!([collect(), adopt(), done()].map(|it| cluster.step(it)), ["wrong_phase"; 3]);
}

#[test]
fn a_record_that_changes_between_listing_and_commit_leaves_no_plan() {
    let mut cluster = published([service("db")]);
    let listed = cluster.signed(collect());
    cluster.code(record(revised(service("db"))));
    assert_eq!(cluster.code(listed), "records_changed");
    assert!(cluster.state.backfill.plan().is_none());
}

#[test]
fn a_restore_takes_the_acquisitions_away() {
    let mut cluster = collected([service("db")], [&[], &[]]);
    let revival = Revival::restore(
        &snapshot::encode(&cluster.state),
        &newcomer(3, profile(2)),
        ADMIN,
        cluster.wall,
    );
    cluster.replace(revival.unwrap().state);
    assert_eq!(cluster.step(done()), "records_changed");
    assert_eq!([abort(), publish()].map(|it| cluster.step(it)), ["done"; 2]);
    assert_eq!(cluster.step(Action::Collect("q".into())), "no_acquisition");
    cluster.code(record(service("db")));
    assert_eq!(cluster.step(Action::Collect("q".into())), "done");
}

#[test]
fn records_are_frozen_until_the_plan_ends_and_other_workloads_are_not() {
    let mut cluster = published([service("db")]);
    assert_eq!(cluster.code(Change::Apply(group([service("db")]))), "workload_unclaimed");
    assert_eq!(cluster.try_to("db", Intent::Restart { force: false }), "workload_unclaimed");
    assert_eq!(cluster.try_to("db", START), "may_be_running");
    cluster.step(collect());
    let start = Change::Orchestrate(name("db"), Intent::ForceStart);
    for change in [record(service("db")), record(service("new")), Change::Delete(name("db")), start]
    {
        assert_eq!(cluster.code(change), "record_frozen");
    }
    cluster.start(spec("web", Topology::Failover, 1));
    assert_eq!(cluster.summary("web"), "running n1");
    cluster.look(1, &[]);
    cluster.step(abort());
    assert_eq!(cluster.code(record(service("web"))), "workload_claimed");
    assert_eq!(
        [START, Intent::ForceStart].map(|it| cluster.try_to("db", it)),
        ["may_be_running", "done"]
    );
}

#[test]
fn what_cannot_be_adopted_is_not_recorded() {
    let (mut cluster, mut db) = (Cluster::new(&[2]), service("db"));
    db.template.ports.insert("http".parse().unwrap(), None);
    assert_eq!(cluster.code(record(db)), "not_adoptable");
    let many = group((0..MAX_RECORDS).map(|number| service(&format!("s{number}"))));
    assert_eq!(cluster.code(Change::Backfill(BackfillChange::Record(many))), "done");
    assert_eq!(cluster.code(record(service("db"))), "too_many_records");
}

#[test]
fn a_forged_replayed_or_widened_report_is_refused() {
    let mut cluster = published([service("db")]);
    cluster.step(Action::Collect("first".into()));
    let old = cluster.census(1, &[]);
    cluster.step(Action::Abort("first".into()));
    cluster.step(collect());
    assert_eq!(cluster.submit(1, old, 1), "report_of_other_plan");
    let mut census = cluster.census(1, &[("db", 7)]);
    assert_eq!(cluster.submit(1, census.clone(), 2), "report_forged");
    assert_eq!(cluster.submit(2, census.clone(), 1), "report_forged");
    census.findings.as_mut().unwrap()[0].record = name("other");
    assert_eq!(cluster.submit(1, census, 1), "report_of_other_record");
    let earlier = cluster.census(1, &[]);
    cluster.look(1, &[("db", 7)]);
    assert_eq!(cluster.submit(1, earlier, 1), "overtaken");
}

#[test]
fn adopt_and_done_need_a_standing_report_from_every_member() {
    let mut cluster = collected([service("db")], [&[], &[]]);
    let early = cluster.signed(done());
    cluster.look(1, &[("db", 7)]);
    assert_eq!([cluster.code(early), cluster.step(done())], ["reports_changed", "installed"]);
    cluster.lose(2);
    assert_eq!([adopt(), done()].map(|it| cluster.step(it)), ["unreported"; 2]);
    cluster.acquire(2);
    cluster.submit(2, Census { lease: LeaseId(1), ..cluster.census(2, &[]) }, 2);
    assert_eq!(cluster.step(adopt()), "unreported");
    let node = "n2".parse().unwrap();
    cluster.code(Change::Depart(Departure { node, remove: true, force: true, off: true }));
    assert_eq!(cluster.step(adopt()), "roster_changed");
    assert_eq!(cluster.step(abort()), "done");
    assert_eq!(cluster.step(Action::Collect("q".into())), "roster_changed");
}

#[test]
fn done_waits_for_an_earlier_instance_of_a_record() {
    let mut cluster = published([]);
    cluster.start(service("db"));
    cluster.code(Change::Delete(name("db")));
    cluster.code(record(service("db")));
    cluster.step(collect());
    (1..=2).for_each(|node| cluster.look(node, &[]));
    assert_eq!([adopt(), done()].map(|it| cluster.step(it)), ["record_claimed"; 2]);
    cluster.settle();
    assert_eq!((cluster.step(done()), cluster.phase()), ("done", PlanPhase::Done));
    assert_eq!(cluster.step(abort()), "wrong_phase");
}

#[test]
fn adopt_refuses_two_copies_one_process_for_two_records_and_a_node_that_does_not_suit() {
    let mut cluster = collected([service("db")], [&[("db", 7)], &[("db", 8)]]);
    let refusal = cluster.change(cluster.signed(adopt())).unwrap_err();
    assert!(refusal.to_string().contains("found on n1, n2"), "{refusal}");
    let on_n1 = || Spec { nodes: vec!["n1".parse().unwrap()], ..service("db") };
    let mut large = service("db");
    large.template.demand.cpu = MilliCpu(3000);
    let cases: [(_, [&[_]; 2], _); 5] = [
        (on_n1(), [&[("db", 7)], &[("db", 8)]], "found_twice"),
        (on_n1(), [&[("db", 7)], &[("db", 7)]], "done"),
        (on_n1(), [&[], &[("db", 7)]], "node_unsuitable"),
        (large, [&[("db", 7)], &[]], "capacity_exceeded"),
        (service("db"), [&[("db", 7), ("web", 7)], &[]], "found_for_two"),
    ];
    for (db, running, code) in cases {
        assert_eq!(collected([db, service("web")], running).step(adopt()), code);
    }
}

#[test]
fn abort_keeps_what_was_taken_over_and_returns_the_rest() {
    let mut cluster = collected([service("db"), service("web")], [&[("db", 7)], &[("web", 8)]]);
    cluster.step(adopt());
    cluster.lose(2);
    cluster.settle();
    assert_eq!([cluster.code(release()), cluster.step(abort())], ["record_frozen", "done"]);
    assert_eq!([cluster.summary("db"), cluster.summary("web")], ["running n1", ""]);
    assert_eq!(*cluster.state.workloads.named(&name("web")).unwrap().spec(), service("web"));
    assert_eq!(cluster.try_to("web", START), "may_be_running");
    // The test's nodes report that they started the instance themselves, so it is not as it was
    // adopted.
    assert_eq!(cluster.code(release()), "not_as_adopted");
}
