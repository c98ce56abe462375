//! The keys of Compose that Berth does not honour. Each is named once, or is refused with what to do.

use std::collections::BTreeSet;

use super::Read;
use super::table::Table;
use crate::decode::unknown_key;

const NETWORKS: &str = "the services of a project share one network, and reach each other by name";
const UPDATES: &str = "`update` in `x-berth` has the terms of a rollout";
const ENGINE: &str = "the engine's default applies";
const BUILD: &str = "the image is built for the nodes alone";

/// Each with its table, and why it has no meaning here.
const IGNORED: [(&str, &str, &str); 23] = [
    ("", "version", "Compose ignores it too"),
    ("", "networks", NETWORKS),
    ("service", "expose", "every port is reached by the service's name"),
    ("service", "external_links", "another namespace's workload is NAME.NAMESPACE.berth"),
    ("service", "logging", "Berth keeps the output, for `berth logs`"),
    ("service", "attach develop annotations", "it is for Compose's own commands"),
    (
        "service",
        "pull_policy pull_refresh_after",
        "a revision keeps its image, and `apply --pull` looks for a newer one",
    ),
    ("service", "platform", "only linux/ARCH chooses nodes"),
    (
        "service",
        "blkio_config cgroup_parent cpu_count cpu_percent cpu_shares cpu_rt_period cpu_rt_runtime cpuset \
         domainname isolation mac_address mem_swappiness memswap_limit oom_kill_disable oom_score_adj storage_opt",
        ENGINE,
    ),
    (
        "networks",
        "driver_opts gw_priority interface_name ipv4_address ipv6_address link_local_ips mac_address priority",
        NETWORKS,
    ),
    ("ports", "app_protocol mode name", "a published port is open on every ingress node"),
    ("depends_on", "restart", "a name keeps its address, so nothing restarts with another"),
    (
        "healthcheck",
        "interval retries start_interval start_period timeout",
        "a starting instance is checked often, and an image's own check keeps its terms",
    ),
    ("deploy", "endpoint_mode labels", "it is for Swarm"),
    ("deploy", "rollback_config", UPDATES),
    ("update_config", "delay max_failure_ratio order", UPDATES),
    ("restart_policy", "window", "the count of restarts begins anew after a minute"),
    (
        "placement",
        "max_replicas_per_node preferences",
        "replicas are spread over the nodes, and 1 keeps them apart",
    ),
    ("devices", "capabilities options", "an instance gets whole GPUs"),
    ("volumes", "bind consistency labels", ENGINE),
    ("secrets", "labels", "it is for Swarm"),
    ("build", "cache_to isolation provenance sbom tags", BUILD),
    ("build.secrets", "gid mode uid", "the Dockerfile's `--mount` sets these"),
];

/// Each with its table, and what to do.
const REFUSED: [(&str, &str, &str); 11] = [
    ("", "models", "run the model's server as a service"),
    ("service", "models provider", "run that as a service with an image"),
    (
        "service",
        "pre_start",
        "make it a service, and depend on it with `service_completed_successfully`",
    ),
    ("service", "post_start pre_stop", "do that in the container's entrypoint"),
    ("service", "credential_spec", "it is for Windows, so drop it"),
    ("service", "device_cgroup_rules", "list the devices in `devices`"),
    ("service", "use_api_socket", "mount /var/run/docker.sock"),
    ("reservations", "generic_resources", "label the nodes, and use a constraint"),
    (
        "volumes",
        "driver driver_opts",
        "mount the storage on the nodes, make a pool of it, and name that as `pool` in `x-berth`",
    ),
    (
        "secrets",
        "driver driver_opts template_driver",
        "use `external: true` and `berth secret set`",
    ),
    (
        "build",
        "entitlements privileged",
        "build the image yourself, and send it with `berth image push`",
    ),
];

#[derive(Default)]
pub(super) struct Notes(BTreeSet<String>);

impl Notes {
    pub fn add(&mut self, note: impl ToString) {
        self.0.insert(note.to_string());
    }

    pub fn ignore(&mut self, key: &str, why: &str) {
        self.add(format!("`{key}` has no meaning here: {why}"));
    }

    /// Accounts for each key that has not been taken out of a table of this kind.
    pub fn finish(&mut self, table: Table, kind: &str) -> Read<()> {
        let of_kind = |rows: &'static [(&str, &str, &str)]| {
            let rows = rows.iter().filter(move |row| row.0 == kind);
            rows.flat_map(|&(_, keys, why)| keys.split_whitespace().map(move |key| (key, why)))
        };
        for (key, node) in
            table.left.iter().filter(|(key, _)| !key.starts_with("x-") || *key == "x-berth")
        {
            if let Some((_, why)) = of_kind(&IGNORED).find(|it| it.0 == key) {
                let within = if ["", "service"].contains(&kind) {
                    String::new()
                } else {
                    format!("{kind}.")
                };
                self.ignore(&format!("{within}{key}"), why);
            } else if let Some((_, advice)) = of_kind(&REFUSED).find(|it| it.0 == key) {
                return Err(node.at.refuse(format!("Berth cannot do this: {advice}")));
            } else if table.known.contains(&key.as_str()) {
                return Err(node.at.refuse("this key does not take that value"));
            } else {
                let others = of_kind(&IGNORED).chain(of_kind(&REFUSED)).map(|it| it.0);
                return Err(node.at.refuse(unknown_key(
                    key,
                    &Vec::from_iter(table.known.iter().copied().chain(others)),
                )));
            }
        }
        Ok(())
    }

    pub fn into_lines(self) -> Vec<String> {
        self.0.into_iter().collect()
    }
}
