//! Tests of hooks, syncs and jobs.

use std::time::Duration;

use super::{START, STOP, ask, db, on, web};
use crate::model::spec::{Driver, Hook, Job, MonitorAction, Recurring, Resource, Schedule, Spec};
use crate::model::{ByteCount, Exit, NodeId, WallTime};
use crate::rules::command::Command;
use crate::rules::errand::Provisioned;
use crate::rules::monitor::{InstanceCommand, Switch};
use crate::rules::orchestration::Intent;
use crate::rules::status::Status;
use crate::rules::{errand, status};
use crate::state::{Activity, Errand, Progress, Purpose, RunResult};
use crate::testing::cluster::{Cluster, group, name, revised};
use crate::wire::Change;

fn each_minute() -> Schedule {
    Schedule { cron: "* * * * *".to_owned(), time_zone: "UTC".to_owned() }
}

/// A spec with these hooks on two resources: `disk`, which is shared, and `main`.
fn with_hooks(hooks: &[Hook]) -> Spec {
    let mut spec = on(db(), &["n1", "n2"]);
    spec.template.resources[0].hooks =
        hooks.iter().map(|&hook| (hook, vec![hook.to_string()])).collect();
    let disk = Resource {
        id: "disk".parse().unwrap(),
        shared: true,
        ..spec.template.resources[0].clone()
    };
    spec.template.resources.push(disk);
    spec
}

fn with_sync() -> Spec {
    let mut spec = on(db(), &["n1", "n2", "n3"]);
    let job = Recurring {
        command: vec!["copy".to_owned()],
        schedule: each_minute(),
        timeout: Recurring::DEFAULT_TIMEOUT,
    };
    let driver = Driver::Sync { job, max_delay: Some(Duration::from_secs(100)) };
    spec.template.resources.push(Resource::new("data".parse().unwrap(), driver));
    spec
}

impl Cluster {
    /// Lets each errand succeed. Returns the rounds in which they ran, such as `main n1, main n2`.
    fn run_errands(&mut self) -> Vec<String> {
        let mut rounds = Vec::new();
        self.settle();
        while let errands = self.state.errands.iter().cloned().collect::<Vec<_>>()
            && !errands.is_empty()
        {
            let round =
                errands.iter().map(|errand| format!("{} n{}", errand.resource().id, errand.node));
            rounds.push(round.collect::<Vec<_>>().join(", "));
            errands.iter().for_each(|errand| self.end(errand, Exit::SUCCESS));
            self.settle();
        }
        rounds
    }

    fn end(&mut self, errand: &Errand, exit: Exit) {
        self.report(errand.node, errand.epoch, Progress::ErrandEnded(exit)).unwrap();
    }

    /// Sets the wall clock to this second, and launches what is due. Returns whether anything was.
    fn launch(&mut self, workload: &str, second: i64) -> bool {
        self.wall = WallTime(second * 1000);
        let id = self.state.workloads.named(&name(workload)).unwrap().id;
        let launched = self.run(Command::Instance(InstanceCommand::Launch(id))).is_ok();
        self.settle();
        launched
    }
}

#[test]
fn the_leader_provisions_what_is_shared_first_and_unprovisions_it_last() {
    let mut cluster = Cluster::new(&[4, 4]);
    cluster.apply(with_hooks(&[Hook::Provision, Hook::Unprovision])).unwrap();
    let provisioned = |cluster: &Cluster| {
        errand::provisioned(&cluster.state, cluster.state.workloads.named(&name("db")).unwrap())
    };
    assert_eq!(cluster.run_errands(), ["disk n1", "main n1"]);
    assert_eq!(provisioned(&cluster), Some(Provisioned::Mixed));
    cluster.change(ask("db", Intent::Provision)).unwrap();
    assert_eq!(cluster.run_errands(), ["main n2"]);
    assert_eq!(provisioned(&cluster), Some(Provisioned::True));
    cluster.change(ask("db", Intent::Purge)).unwrap();
    assert_eq!(cluster.run_errands(), ["main n2", "main n1", "disk n1"]);
    assert_eq!(
        (cluster.summary("db").as_str(), cluster.story("db").as_str()),
        ("gone", "started succeeded, provisioned succeeded, purged succeeded")
    );
}

#[test]
fn a_start_whose_provisioning_fails_passes_to_the_next_node() {
    let mut cluster = Cluster::new(&[4, 4]);
    cluster.start(with_hooks(&[Hook::Provision]));
    let first = cluster.state.errands.iter().next().unwrap().clone();
    cluster.end(&first, Exit::Code(1));
    assert_eq!(cluster.run_errands(), ["disk n2", "main n2"]);
    assert_eq!(cluster.summary("db"), "running n2");
}

#[test]
fn a_resize_goes_stage_by_stage_and_a_live_switch_migrates_before_it_stops() {
    let mut cluster = Cluster::new(&[4, 4]);
    cluster.start(db());
    let live =
        || Change::Switch(Switch { workload: name("db"), slot: None, to: Vec::new(), live: true });
    assert_eq!(cluster.code(live()), "no_hook");
    cluster.apply(with_hooks(&[Hook::Provision, Hook::Resize, Hook::Migrate])).unwrap();
    cluster.run_errands();
    cluster.change(ask("db", Intent::Resize { size: ByteCount(1 << 30) })).unwrap();
    assert_eq!(cluster.run_errands(), ["disk n1", "main n1, main n2"]);
    cluster.change(live()).unwrap();
    assert_eq!(cluster.run_errands(), ["main n2", "disk n1", "main n1"]);
    assert_eq!(cluster.summary("db"), "running n2");
}

#[test]
fn a_node_whose_copy_is_too_old_is_taken_last() {
    let mut cluster = Cluster::new(&[4, 4, 4]);
    cluster.start(with_sync());
    cluster.wait(60);
    assert!(cluster.launch("db", 60));
    for errand in cluster.state.errands.iter().cloned().collect::<Vec<_>>() {
        cluster.end(&errand, Exit::Code((errand.purpose == Purpose::Sync(NodeId(2))).into()));
    }
    cluster.wait(40);
    cluster.settle();
    let workload = cluster.state.workloads.named(&name("db")).unwrap();
    assert_eq!(workload.rpo_breaches().map(|(_, node, _)| node.0).collect::<Vec<_>>(), [2]);
    assert_eq!(status::of_workload(&cluster.state, workload).overall, Status::Warn);
    cluster.lose(1);
    cluster.settle();
    assert_eq!(cluster.summary("db"), "running n3");
}

#[test]
fn a_stop_waits_for_a_sync_and_at_its_deadline_leaves_the_instance_up() {
    let mut cluster = Cluster::new(&[4, 4, 4]);
    cluster.start(with_sync());
    cluster.launch("db", 60);
    cluster.ask("db", STOP);
    cluster.wait(600);
    cluster.settle();
    assert_eq!(
        (cluster.summary("db").as_str(), cluster.story("db").as_str()),
        ("running n1", "started succeeded, stopped failed")
    );
    cluster.ask("db", Intent::Stop { recursive: false, interrupt: true });
    assert_eq!(cluster.summary("db"), "");
}

#[test]
fn a_due_time_is_launched_once_even_if_the_clock_steps_back_or_its_node_is_lost() {
    let mut cluster = Cluster::new(&[4, 4]);
    cluster.start(Spec { job: Some(Job { schedule: Some(each_minute()) }), ..db() });
    assert_eq!(
        [59, 60, 61, 30, 60].map(|second| cluster.launch("db", second)),
        [false, true, false, false, false]
    );
    cluster.launch("db", 120);
    cluster.lose(1);
    cluster.settle();
    assert_eq!(cluster.summary("db"), "");
    cluster.launch("db", 400);
    cluster.say(&cluster.grant("db", 0), Activity::Completed);
    let runs = &cluster.state.workloads.named(&name("db")).unwrap().monitor.runs;
    let runs: Vec<_> =
        runs.iter().map(|run| (run.due.unwrap().0 / 1000, run.result().unwrap().clone())).collect();
    assert_eq!(runs, [(60, RunResult::Interrupted), (360, RunResult::Succeeded)]);
}

#[test]
fn a_child_of_a_job_starts_once_that_has_succeeded() {
    let mut cluster = Cluster::new(&[4]);
    let job = Spec { job: Some(Job::default()), children: vec!["web".parse().unwrap()], ..db() };
    cluster.change(Change::Apply(group([job, web(1)]))).unwrap();
    cluster.settle();
    cluster.crash("db", 0, MonitorAction::None);
    cluster.settle();
    assert_eq!(
        (cluster.summary("db").as_str(), cluster.summary("web").as_str()),
        ("", "reserved n1")
    );
    cluster.ask("db", START);
    cluster.say(&cluster.grant("db", 0), Activity::Completed);
    cluster.settle();
    assert_eq!(cluster.summary("web"), "running n1");
}

#[test]
fn a_live_switch_that_breaks_off_half_way_never_leaves_the_instance_where_it_was() {
    for (migrated, expected) in [(0, "running n1"), (1, "running n2")] {
        let mut cluster = Cluster::new(&[4, 4]);
        let mut spec = with_hooks(&[Hook::Migrate]);
        spec.template.resources[1].shared = false;
        cluster.start(spec.clone());
        cluster
            .change(Change::Switch(Switch {
                workload: name("db"),
                slot: None,
                to: Vec::new(),
                live: true,
            }))
            .unwrap();
        for exit in std::iter::repeat_n(Exit::SUCCESS, migrated).chain([Exit::Code(1)]) {
            cluster.settle();
            assert_eq!(cluster.code(Change::Apply(group([revised(spec.clone())]))), "busy");
            let errand = cluster.state.errands.iter().next().unwrap().clone();
            cluster.end(&errand, exit);
        }
        cluster.settle();
        assert_eq!(
            (cluster.summary("db").as_str(), cluster.story("db").as_str()),
            (expected, "started succeeded, placed failed")
        );
    }
}

/// On three nodes, with a live switch from n1 to n2 whose `migrate` commands have ended so.
fn migrating(exits: &[Exit]) -> Cluster {
    let mut cluster = Cluster::new(&[4, 4, 4]);
    let mut spec = on(with_hooks(&[Hook::Migrate]), &["n1", "n2", "n3"]);
    spec.template.resources[1].shared = false;
    cluster.start(spec);
    let switch = Switch { workload: name("db"), slot: None, to: Vec::new(), live: true };
    cluster.change(Change::Switch(switch)).unwrap();
    cluster.settle();
    for exit in exits {
        let errand = cluster.state.errands.iter().next().unwrap().clone();
        cluster.end(&errand, exit.clone());
        cluster.lead();
    }
    cluster
}

#[test]
fn what_may_have_migrated_to_a_node_that_is_lost_starts_nowhere_until_it_is_unfrozen() {
    let (done, failed) = (Exit::SUCCESS, Exit::Code(1));
    for exits in [vec![], vec![done.clone()], vec![done.clone(), failed], vec![done; 2]] {
        let mut cluster = migrating(&exits);
        cluster.lose(2);
        cluster.run_errands();
        assert_eq!(
            (cluster.summary("db").as_str(), cluster.story("db").as_str()),
            ("idle", "started succeeded, placed failed"),
            "after {exits:?}"
        );
        cluster.ask("db", Intent::Unfreeze { slot: None });
        assert!(cluster.summary("db").starts_with("running"));
    }
}

#[test]
fn what_has_migrated_starts_nowhere_if_its_node_is_lost_before_it_answers_the_grant() {
    let mut cluster = migrating(&[Exit::SUCCESS, Exit::SUCCESS]);
    let on = |cluster: &Cluster, node| {
        cluster.state.instances.placements_on(NodeId(node)).next().unwrap().1.clone()
    };
    cluster.report(NodeId(1), on(&cluster, 1).epoch, Progress::Stopped).unwrap();
    cluster.lead();
    assert!(on(&cluster, 2).is_granted());
    cluster.lose(2);
    cluster.run_errands();
    assert_eq!(cluster.summary("db"), "idle");
}

#[test]
fn what_has_migrated_in_part_is_not_switched_to_a_third_node() {
    let mut cluster = migrating(&[Exit::SUCCESS, Exit::Code(1)]);
    let to = vec!["n3".parse().unwrap()];
    let switch = Switch { workload: name("db"), slot: None, to, live: false };
    assert_eq!(cluster.code(Change::Switch(switch)), "half_migrated");
    cluster.settle();
    assert_eq!(cluster.summary("db"), "running n2");
}
