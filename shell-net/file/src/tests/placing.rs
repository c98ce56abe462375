use super::*;

#[test]
fn every_key_of_placement_reaches_the_spec() {
    let mut spec = Spec::new(name("train"), Topology::Failover, vec!["train".into()]);
    spec.labels.insert("team".into(), "ml".into());
    spec.node_labels.insert("example.com/rack".into(), "7".into());
    (spec.os, spec.arch) = (Some("linux".into()), Some("aarch64".into()));
    (spec.policy, spec.spread_over) = (Some(Policy::LastStart), "rack".into());
    (spec.priority, spec.orchestrate) = (-5, Orchestrate::Start);
    spec.expiry.max_age = Some(Duration::from_secs(7200));
    spec.expiry.idle_timeout = Some(Duration::from_secs(600));
    spec.expiry.then = OnExpiry::Delete;
    let template = &mut spec.template;
    template.demand.disk = ByteCount(10_000_000_000);
    template.gpu = Some(GpuDemand {
        thousandths: 500,
        models: vec!["H100".into()],
        vendor: Some("nvidia".into()),
        min_memory: ByteCount(40 << 30),
    });
    let volume =
        |(text, read_only)| berth_core::model::spec::VolumeUse { name: name(text), read_only };
    template.volumes = [("out", false), ("data", true)].map(volume).to_vec();
    (template.affinity, template.anti_affinity) = (vec![name("cache")], vec![name("train")]);
    template.on_disconnect = OnDisconnect::Keep;
    assert_eq!(read(PLACED).unwrap().specs, [spec]);
}

#[test]
fn each_mistake_in_placement_is_refused_with_its_line_column_and_cause() {
    let lines = [
        "disk = 10",
        "disk = '-1GiB'",
        "disk = '0GiB'",
        "disk = '9999PiB'",
        "gpus = 0",
        "gpus = -1",
        "gpus = 1.5",
        "gpus = 17",
        "gpus = 0.0001",
        "gpus = 1e30",
        "gpus = { count = 4294968 }",
        "gpus = { model = 'H100' }",
        "gpus = { models = [] }",
        "gpus = { models = [' '] }",
        "gpus = { memory = 40 }",
        "volumes = ['a', { name = 'a' }]",
        "volumes = [{ read_only = true }]",
        "labels = { 'a b' = 'c' }",
        "node_labels = { zone = 'a,b' }",
        "os = ''",
        "policy = 'binpack'",
        "policy = 'nodes-order'",
        "spread_over = ''",
        "affinity = ['db']",
        "anti_affinity = 'db'",
        "affinity = ['web']\n[workload.web]\ncommand = ['a']\naffinity = ['db']",
        "priority = 2147483648",
        "orchestrate = 'yes'",
        "orchestrate = 'no'\non_disconnect = 'stop'",
        "max_age = '0s'",
        "idle_timeout = '31d'",
        "on_expiry = 'kill'",
    ];
    let refusals = lines.map(|line| format!("{line}\n    {}\n", refusal([MINIMAL, line].concat())));
    insta::assert_snapshot!(refusals.concat());
}
