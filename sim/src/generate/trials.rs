//! Workloads that are made to try one promise of the manual each, with the requests that it takes.

use berth_core::model::spec::MonitorAction;

use super::Draw;
use super::meetings::{Meeting, flaw, local_volume, named};
use super::operations::name;
use crate::scenario::{
    Command, Fault, Flaw, HealthCheck, Kind, Operation, Resource, Span, Symptom, Target, Workload,
};

/// Each trial, with the percentage of seeds that have it.
const TRIALS: &[Meeting] = &[
    (3, Draw::careful_rollout),
    (3, Draw::replicas_in_batches),
    (3, Draw::family_moves),
    (3, Draw::groups_want_one_seat),
    (3, Draw::growth_finds_no_room),
    (3, Draw::quota_is_lowered),
    (2, Draw::store_on_two_nodes),
    (2, Draw::job_turns_unhealthy),
    (4, Draw::health_flaps),
    (2, Draw::app_is_pruned),
    (2, Draw::reservation_keeps_what_it_names),
    (2, Draw::restarts_run_out),
];

impl Draw {
    pub(super) fn trials(&mut self) {
        self.some_of(TRIALS);
    }

    /// A rollout has a canary, and may not be rolled back even if its revision is bad.
    fn careful_rollout(&mut self, at: u64, _: u64) {
        let careful = Workload {
            replicas: Some(3),
            canaries: 1,
            canary_for: Some(Span::millis(5000)),
            healthy_after: Some(Span::millis(1500)),
            auto_rollback: Some(false),
            ..named("careful")
        };
        let [first, second] = ["careful1", "careful2"].map(|it| self.table(it, careful.clone()));
        if self.chance(40) {
            let takes = self.millis(0..=1000);
            self.strike(at, Fault::Flaw(Flaw { takes, ..flaw(&second, Symptom::Exits) }), 20_000);
        }
        self.operation(at, Operation::Apply(vec![first]));
        self.operation(at + 5000, Operation::Apply(vec![second]));
    }

    /// A batch is larger than a restart or the minimum allows, and the replicas change in a freeze.
    fn replicas_in_batches(&mut self, at: u64, _: u64) {
        let many = Workload {
            replicas: Some(3),
            range: Some([self.pick(&[1, 2]), 5]),
            fenced: Some(true),
            batch: Some(2),
            healthy_after: Some(Span::millis(1000)),
            ..named("many")
        };
        let [first, second] = ["many1", "many2"].map(|it| self.table(it, many.clone()));
        let scale = Operation::Scale { workload: name("many"), replicas: 2 };
        self.operation(at, Operation::Apply(vec![first]));
        let change = self.pick(&[Operation::Restart(name("many")), Operation::Apply(vec![second])]);
        self.operation(at + 2000, change);
        self.operation(at + 7000, Operation::Freeze(name("many")));
        self.operation(at + 7500, scale);
        self.operation(at + 9000, Operation::Unfreeze(name("many")));
    }

    /// A parent is slow to start on one node or on all, and is then switched together with its child.
    fn family_moves(&mut self, at: u64, _: u64) {
        let (nodes, replicas) = (self.last_workers(2), self.chance(40).then_some(2));
        let slow = Vec::from_iter(replicas.map(|_| Target::Named(name(nodes[0].as_str()))));
        let parent = self.table("elder", Workload { nodes, replicas, ..named("elder") });
        let child =
            self.table("young", Workload { parents: vec![parent.clone()], ..named("young") });
        let flaw = Flaw { nodes: slow, takes: Span::millis(1000), ..flaw(&parent, Symptom::Slow) };
        self.strike(at, Fault::Flaw(flaw), 10_000);
        self.operation(at, Operation::Apply(vec![parent.clone(), child.clone()]));
        for (name, after) in [(parent, 4000), (child, 4010)] {
            self.operation(
                at + after,
                Operation::Switch { name, slot: Some(0), to: None, live: false },
            );
        }
    }

    /// Two groups wait for the seat that a third has, and the later one has the most urgent workload.
    fn groups_want_one_seat(&mut self, at: u64, _: u64) {
        let nodes = self.last_workers(1);
        let mut seat = |id, priority, shunned: &[&str]| {
            let anti_affinity = shunned.iter().map(|it| name(it)).collect();
            self.table(id, Workload { nodes: nodes.clone(), priority, anti_affinity, ..named(id) })
        };
        let seated = seat("seated", 0, &["middle", "urgent"]);
        let (middle, urgent) = (seat("middle", 5, &["urgent"]), seat("urgent", 10, &[]));
        let idle = self.table("idle", Workload { priority: -1, ..named("idle") });
        self.operation(at, Operation::Apply(vec![seated.clone()]));
        self.operation(at + 500, Operation::Queue(vec![middle]));
        self.operation(at + 1000, Operation::Queue(vec![urgent, idle]));
        self.operation(at + 2000, Operation::Delete(seated));
    }

    /// An instance is to have more memory than its node has left.
    fn growth_finds_no_room(&mut self, at: u64, _: u64) {
        let nodes = self.last_workers(2);
        let half = self.scenario.nodes.get(&nodes[0]).map_or(4096, |setup| setup.memory_mib / 2);
        let mut table = |id, of, nodes: &[_], mib| {
            let (nodes, build) = (nodes.to_vec(), Some(name(of)));
            self.table(id, Workload { nodes, build, memory_mib: Some(mib), ..named(of) })
        };
        let filler = table("filler", "filler", &nodes[..1], half);
        let (small, large) =
            (table("grower", "grower", &nodes, 64), table("grown", "grower", &nodes, half + 64));
        self.operation(at, Operation::Apply(vec![filler, small]));
        self.operation(at + 2500, Operation::Apply(vec![large]));
    }

    /// A workload shrinks and a volume grows under a quota that both are past.
    fn quota_is_lowered(&mut self, at: u64, _: u64) {
        let quota = |cpu_millis, pool_mib| Operation::Quota {
            cpu_millis,
            gpu_thousandths: None,
            workloads: None,
            volumes: None,
            pool_mib,
        };
        let costly = Workload { replicas: Some(3), cpu_millis: Some(50), ..named("costly") };
        let (workload, nodes) = (self.table("costly", costly), self.worker_with_a_pool());
        self.operation(at, Operation::Apply(vec![workload.clone()]));
        self.operation(at, local_volume("costly", None, &nodes));
        self.operation(at + 2000, quota(Some(50), Some(5)));
        self.operation(at + 2500, Operation::Scale { workload, replicas: 2 });
        self.operation(at + 2500, Operation::GrowVolume { name: name("costly"), size_mib: 20 });
        self.operation(at + 3500, quota(None, None));
    }

    fn store_on_two_nodes(&mut self, at: u64, _: u64) {
        let hooks = vec![Command::Provision, Command::Unprovision];
        let store =
            Resource { kind: Kind::Script, shared: self.chance(30), hooks, ..Resource::default() };
        let (nodes, resource) = (self.last_workers(2), [(name("store"), store)].into());
        let store =
            self.table("store", Workload { nodes, replicas: Some(2), resource, ..named("store") });
        self.operation(at, Operation::Apply(vec![store.clone()]));
        let undo = self.pick(&[Operation::Unprovision, Operation::Purge]);
        self.operation(at + 3000, undo(store));
    }

    fn app_is_pruned(&mut self, at: u64, _: u64) {
        let [kept, dropped, other] = [("front", "shop"), ("back", "shop"), ("aside", "blog")]
            .map(|(id, app)| self.table(id, Workload { app: Some(name(app)), ..named(id) }));
        self.operation(at, Operation::Apply(vec![kept.clone(), dropped, other]));
        self.operation(at + 1500, Operation::Prune(vec![kept]));
    }

    fn reservation_keeps_what_it_names(&mut self, at: u64, _: u64) {
        let (needs, nodes) = (name("needs"), self.worker_with_a_pool());
        let table =
            Workload { secret: Some(needs.clone()), reads: vec![needs.clone()], ..named("needs") };
        let (workloads, ttl) = (vec![self.table("needs", table)], Span::millis(4000));
        self.operation(at, Operation::SetSecret(needs.clone()));
        self.operation(at, local_volume("needs", None, &nodes));
        self.operation(at + 500, Operation::Reserve { name: needs.clone(), workloads, ttl, nodes });
        self.operation(at + 1000, Operation::DeleteSecret(needs.clone()));
        self.operation(at + 1000, Operation::DeleteVolume(needs));
    }

    fn restarts_run_out(&mut self, at: u64, _: u64) {
        use MonitorAction::{FreezeStop, None as Nothing, Switch};
        let frail = Workload {
            restarts: Some(self.pick(&[0, 2])),
            monitor_action: Some(self.pick(&[FreezeStop, FreezeStop, Nothing, Switch])),
            pre_monitor_action: self.chance(50),
            ..named("frail")
        };
        let frail = self.table("frail", frail);
        self.strike(
            at,
            Fault::Flaw(Flaw { takes: Span::millis(300), ..flaw(&frail, Symptom::Exits) }),
            5000,
        );
        self.operation(at, Operation::Apply(vec![frail]));
    }

    /// A run is stopped as unhealthy, and does all its work before it has stopped.
    fn job_turns_unhealthy(&mut self, at: u64, _: u64) {
        let job = Workload {
            runs_for: Some(Span::millis(10_000)),
            health: Some(HealthCheck::Tcp),
            restarts: Some(1),
            ignores_sigterm: true,
            stop_timeout: Some(Span::millis(8000)),
            ..named("ailing")
        };
        let job = self.table("ailing", job);
        self.strike(at + 1500, Fault::Flaw(flaw(&job, Symptom::Unhealthy)), 9000);
        self.operation(at, Operation::Apply(vec![job]));
        self.linger(at + 12_000);
    }

    /// Checks fail often and never three times in a row, or for long while the workload is frozen.
    fn health_flaps(&mut self, at: u64, _: u64) {
        let flaky =
            Workload { replicas: Some(2), health: Some(HealthCheck::Http), ..named("flaky") };
        let flaky = self.table("flaky", flaky);
        self.operation(at, Operation::Apply(vec![flaky.clone()]));
        if self.chance(40) {
            self.operation(at + 1400, Operation::Freeze(flaky.clone()));
            self.strike(at + 5000, Fault::Flaw(flaw(&flaky, Symptom::Unhealthy)), 3000);
        }
        for after in [1500, 7500] {
            self.strike(at + after, Fault::Flaw(flaw(&flaky, Symptom::Unhealthy)), 3900);
        }
        self.linger(at + 12_000);
    }
}
