//! What the engine is told about a container.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use berth_core::keeper::{Forward, Launch, Limits};
use berth_core::model::spec::Container;
use bollard::models::{
    ContainerCreateBody, ContainerUpdateBody, DeviceMapping, DeviceRequest, EndpointIpamConfig,
    EndpointSettings, HealthConfig, HostConfig, HostConfigCgroupnsModeEnum, HostConfigLogConfig,
    Mount, MountType, NetworkingConfig, PortBinding, ResourcesUlimits, RestartPolicy,
    RestartPolicyNameEnum,
};

use crate::cgroup::cpu::{PERIOD_MICROS, quota_micros, shares};
use crate::mounts::files::{FILES_INSIDE, Files};
use crate::mounts::plan::plan;
use crate::mounts::stage::Stage;
use crate::{sandbox, secrets};

/// The second file has the servers behind systemd's stub resolver, since a container cannot reach
/// the stub.
const RESOLVERS: [&str; 2] = ["/etc/resolv.conf", "/run/systemd/resolve/resolv.conf"];
/// In an update, leaving the limit out means no change. So a limit is lifted by setting this one,
/// which nothing reaches.
const ALL_MEMORY: i64 = 1 << 60;

pub(super) fn create(
    launch: &Launch,
    spec: &Container,
    node_dir: &Path,
    labels: HashMap<String, String>,
    stage: Option<&Stage>,
) -> anyhow::Result<ContainerCreateBody> {
    let given = |line: &Vec<String>| (!line.is_empty()).then(|| line.clone());
    let mut ports = HashMap::<_, Option<Vec<_>>>::new();
    for forward @ &Forward { outside, inside, udp, on } in &launch.forwards {
        let bindings = [on].into_iter().chain(forward.also_on().map(Some)).map(|ip| PortBinding {
            host_ip: ip.map(|ip| ip.to_string()),
            host_port: Some(outside.to_string()),
        });
        let key = format!("{inside}/{}", if udp { "udp" } else { "tcp" });
        ports.entry(key).or_default().get_or_insert_default().extend(bindings);
    }
    let gpus = DeviceRequest {
        device_ids: Some(launch.gpus.iter().map(u32::to_string).collect()),
        capabilities: Some(vec![vec!["gpu".to_owned()]]),
        ..Default::default()
    };
    let limits = update(launch.limits);
    let memory = limits.memory.filter(|_| launch.limits.memory.is_some());
    Ok(ContainerCreateBody {
        image: Some(spec.image.clone()),
        entrypoint: given(&spec.entrypoint),
        cmd: given(&spec.command),
        env: Some(environment(launch, node_dir)?),
        user: launch.user.clone(),
        working_dir: launch.working_dir.clone(),
        labels: Some(spec.labels.clone().into_iter().chain(labels).collect()),
        tty: Some(spec.tty),
        hostname: spec.hostname.clone(),
        open_stdin: Some(spec.stdin_open),
        exposed_ports: Some(ports.keys().cloned().collect()),
        healthcheck: Some(HealthConfig { test: Some(vec!["NONE".into()]), ..Default::default() }),
        host_config: Some(HostConfig {
            mounts: Some(mounts(launch, node_dir, stage)?),
            port_bindings: Some(ports),
            network_mode: spec.network.clone(),
            runtime: spec.runtime.clone(),
            shm_size: spec.shm_size.map(|size| size.0 as i64),
            device_requests: (!launch.gpus.is_empty()).then(|| vec![gpus]),
            cpu_shares: limits.cpu_shares,
            cpu_period: limits.cpu_period,
            cpu_quota: limits.cpu_quota,
            memory,
            memory_swap: memory,
            restart_policy: Some(RestartPolicy {
                name: Some(RestartPolicyNameEnum::NO),
                ..Default::default()
            }),
            log_config: Some(unlogged()),
            ..options(spec)
        }),
        ..Default::default()
    })
}

/// The keys that only the engine acts on.
fn options(spec: &Container) -> HostConfig {
    let (list, host) = (
        |items: &Vec<String>| Some(items.clone()),
        |shares: bool| shares.then(|| "host".to_owned()),
    );
    let device = |parts: [&str; 3]| {
        let [path_on_host, path_in_container, cgroup_permissions] =
            parts.map(|it| Some(it.to_owned()));
        DeviceMapping { path_on_host, path_in_container, cgroup_permissions }
    };
    let ulimit = |(name, &(soft, hard)): (&String, _)| ResourcesUlimits {
        name: Some(name.clone()),
        soft: Some(soft),
        hard: Some(hard),
    };
    HostConfig {
        // A guard is an init too, and the engine's own would keep the gate from being process 1.
        init: Some(spec.init && !spec.is_guarded()),
        readonly_rootfs: Some(spec.read_only),
        privileged: Some(spec.privileged),
        cap_add: list(&spec.cap_add),
        cap_drop: list(&spec.cap_drop),
        devices: Some(spec.device_paths().map(device).collect()),
        security_opt: list(&spec.security_opt),
        group_add: list(&spec.group_add),
        tmpfs: Some(spec.memory_mounts().map(|(path, how)| (path.into(), how.into())).collect()),
        extra_hosts: Some(spec.host_entries().map(|(name, to)| format!("{name}:{to}")).collect()),
        dns: list(&spec.dns),
        dns_search: list(&spec.dns_search),
        dns_options: list(&spec.dns_opt),
        sysctls: Some(spec.sysctls.clone().into_iter().collect()),
        ulimits: Some(spec.ulimits.iter().map(ulimit).collect()),
        pids_limit: spec.pids_limit.map(Into::into),
        pid_mode: host(spec.pid),
        ipc_mode: host(spec.ipc),
        uts_mode: host(spec.uts),
        userns_mode: host(spec.userns_mode),
        cgroupns_mode: spec.cgroup.then_some(HostConfigCgroupnsModeEnum::HOST),
        ..Default::default()
    }
}

/// Puts the container on a network where the engine resolves its names.
pub(super) fn join_by_names(body: &mut ContainerCreateBody, network: String, names: &[String]) {
    let endpoint = EndpointSettings { aliases: Some(names.to_vec()), ..Default::default() };
    body.networking_config =
        Some(NetworkingConfig { endpoints_config: Some([(network.clone(), endpoint)].into()) });
    body.host_config.get_or_insert_default().network_mode = Some(network);
}

/// Puts the container in its node's slice. The engine asks each name server in turn. The node's
/// comes first. The container's own follow it, or else the machine's, which answer while the node is down.
pub(super) fn join_slice(
    body: &mut ContainerCreateBody,
    network: String,
    ip: Ipv4Addr,
    names: &[String],
) {
    let address = EndpointIpamConfig { ipv4_address: Some(ip.to_string()), ..Default::default() };
    let endpoint = EndpointSettings { ipam_config: Some(address), ..Default::default() };
    body.networking_config =
        Some(NetworkingConfig { endpoints_config: Some([(network.clone(), endpoint)].into()) });
    let files = RESOLVERS
        .iter()
        .filter_map(|path| resolv_conf::Config::parse(std::fs::read(path).ok()?).ok());
    let machines =
        files.flat_map(|file| file.nameservers).map(IpAddr::from).filter(|ip| !ip.is_loopback());
    let config = body.host_config.get_or_insert_default();
    // A program may listen on its own name, or check its health by that before it is healthy.
    config
        .extra_hosts
        .get_or_insert_default()
        .extend(names.iter().map(|name| format!("{name}:{ip}")));
    let servers = config.dns.get_or_insert_default();
    if servers.is_empty() {
        servers.extend(machines.map(|ip| ip.to_string()));
    }
    servers.insert(0, crate::engine::gateway(ip).to_string());
    config.network_mode = Some(network);
}

pub(super) fn update(Limits { cpu_weight, cpu, memory }: Limits) -> ContainerUpdateBody {
    let memory = memory.map_or(ALL_MEMORY, |memory| memory.0 as i64);
    ContainerUpdateBody {
        cpu_shares: Some(shares(cpu_weight) as i64),
        cpu_period: Some(PERIOD_MICROS as i64),
        cpu_quota: Some(cpu.map_or(-1, |cpu| quota_micros(cpu) as i64)),
        memory: Some(memory),
        memory_swap: Some(memory),
        ..Default::default()
    }
}

/// Returns the container's environment, without the node's device numbers, which mean nothing
/// inside.
pub(super) fn environment(launch: &Launch, node_dir: &Path) -> anyhow::Result<Vec<String>> {
    let usual = sandbox::variables().into_iter().filter(|_| launch.confinement.is_some());
    let usual = usual.filter(|&(name, _)| name != "PATH");
    let mut env =
        BTreeMap::from_iter(usual.map(|(name, value)| (name.to_owned(), value.to_owned())));
    env.extend(launch.env.clone());
    env.extend(secrets::variables(launch, node_dir)?);
    if env.contains_key("BERTH_GPUS") {
        env.remove("CUDA_VISIBLE_DEVICES");
        // An image may ask for every device, and under NVIDIA's runtime would get them.
        let devices = Some(env["BERTH_GPUS"].clone()).filter(|devices| !devices.is_empty());
        env.insert("NVIDIA_VISIBLE_DEVICES".to_owned(), devices.unwrap_or("void".to_owned()));
    }
    env.extend(launch.has_files.then(|| ("BERTH_FILES".to_owned(), FILES_INSIDE.to_owned())));
    Ok(env.into_iter().map(|(name, value)| format!("{name}={value}")).collect())
}

pub(super) fn bind(source: impl AsRef<Path>, target: impl AsRef<Path>, read_only: bool) -> Mount {
    Mount {
        typ: Some(MountType::BIND),
        source: Some(source.as_ref().to_string_lossy().into_owned()),
        target: Some(target.as_ref().to_string_lossy().into_owned()),
        read_only: Some(read_only),
        ..Default::default()
    }
}

/// Turns the engine's own log off. The keeper has the output, and bounds it.
pub(super) fn unlogged() -> HostConfigLogConfig {
    HostConfigLogConfig { typ: Some("none".to_owned()), config: None }
}

fn mounts(launch: &Launch, node_dir: &Path, stage: Option<&Stage>) -> anyhow::Result<Vec<Mount>> {
    let own = launch.has_files.then(|| Files::of(node_dir, launch.tree.epoch));
    let plan = || plan(&launch.binds, own.as_ref().map(|files| (files, Path::new(FILES_INSIDE))));
    let planned = stage.map_or_else(plan, |stage| stage.hold(plan))?;
    planned.iter().map(|it| Ok(bind(it.source.path()?, &it.target, it.read_only))).collect()
}
