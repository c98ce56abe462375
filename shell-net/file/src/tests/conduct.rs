use berth_core::model::spec::{Job, MonitorAction, Recovery, Schedule, Update};

use super::*;

#[test]
fn every_key_of_conduct_reaches_the_spec() {
    let read = spec_with(
        "replicas = 4\non_disconnect = 'stop'\napp = 'shop'\nlabels.team = 'a'\nstage = 'test'
        disabled = true\nparents = ['net']\nchildren = ['web']\ndrp_nodes = ['far']
        monitor_action = ['reboot', 'freezestop']\npre_monitor_action = ['page', 'me']
        stonith = true
        [workload.db.update]
        batch = 2\ncanaries = 1\ncanary_for = '1m'\nhealthy_after = '5s'\ndeadline = '2m'
        auto_rollback = false",
    );
    let mut spec = Spec::new(name("db"), Topology::replicas(4), words("serve"));
    spec.template.on_disconnect = OnDisconnect::Stop;
    spec.labels = [("app".into(), "shop".into()), ("team".into(), "a".into())].into();
    (spec.stage, spec.disabled) = (Some(name("test")), true);
    (spec.parents, spec.children) = (vec![name("net")], vec![name("web")]);
    spec.drp_nodes = vec!["far".parse().unwrap()];
    spec.recovery = Recovery {
        pre_monitor_action: Some(words("page me")),
        monitor_action: Some(MonitorAction::Reboot),
        fallback: Some(MonitorAction::FreezeStop),
        stonith: true,
    };
    let [canary_for, healthy_after, deadline] = [60, 5, 120].map(Duration::from_secs);
    spec.update =
        Update { batch: 2, canaries: 1, canary_for, healthy_after, deadline, auto_rollback: false };
    assert_eq!(read, spec);
}

#[test]
fn a_schedule_makes_a_job_and_is_in_utc_unless_it_says() {
    let at = |zone: &str| {
        Some(Job { schedule: Some(Schedule { cron: "@daily".into(), time_zone: zone.into() }) })
    };
    assert_eq!(spec_with("schedule = '@daily'").job, at("UTC"));
    assert_eq!(spec_with("schedule = '@daily'\ntime_zone = 'Asia/Tokyo'").job, at("Asia/Tokyo"));
    assert_eq!(spec_with("job = true").job, Some(Job { schedule: None }));
    assert_eq!(spec_with("job = false").job, None);
}

#[test]
fn a_job_is_not_restarted_unless_it_asks() {
    let restarts = |more: &str| {
        let spec = spec_with(&format!("{more}\nresource.other.command = ['x']"));
        Vec::from_iter(spec.template.resources.iter().map(|resource| resource.restarts))
    };
    assert_eq!(restarts(""), [3, 3]);
    assert_eq!(restarts("job = true"), [0, 0]);
    assert_eq!(restarts("schedule = '@daily'\nrestarts = 2"), [2, 0]);
}

#[test]
fn a_difference_reaches_into_resources_ports_and_update() {
    let old = spec_with(
        "ports.a = {}\n[workload.db.resource.side]\ncommand = ['x']\nenv = { A = '1', B = '2' }",
    );
    let new = spec_with(
        "ports = { a = { port = 80 }, b = {} }\nupdate.batch = 2\nstop_signal = 'int'
        [workload.db.resource.side]\ncommand = ['x']\nenv = { A = '1', B = '3' }\noptional = true",
    );
    let expected = [
        r#"ports.a {} {"port":80}"#,
        "ports.b null {}",
        r#"resource.side.env.B "2" "3""#,
        "resource.side.optional null true",
        r#"stop_signal null "SIGINT""#,
        "update.batch 1 2",
    ];
    assert_eq!(changes(Some(&old), &new), expected);
    assert_eq!(changes(None, &spec_with("")), [r#"command null ["serve"]"#]);
}
