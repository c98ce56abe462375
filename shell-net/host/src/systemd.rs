//! What differs for a node that systemd runs as a service.
//!
//! systemd starts a service in that service's own cgroup, which cgroups v2 forbid once its children
//! have limits. So the keeper and its instances get a scope of their own, which no restart of the
//! service touches.

use std::path::Path;
use std::process::Command;

use berth_base::identity::random;

const SCOPE_PREFIX: &str = "berth-instances-";
/// The node stops the keeper itself, after its instances have moved, so the scope has no part in a
/// shutdown.
const SCOPE_PROPERTIES: [&str; 3] = ["Delegate=yes", "DefaultDependencies=no", "TasksMax=infinity"];

/// Whether a node that root starts on this machine can be a service.
pub fn is_booted() -> bool {
    Path::new("/run/systemd/system").exists()
}

/// Whether this is the main process of a service that may make scopes.
pub(crate) fn is_service() -> bool {
    let main = std::env::var("SYSTEMD_EXEC_PID").ok().and_then(|pid| pid.parse().ok());
    main == Some(std::process::id()) && rustix::process::geteuid().is_root()
}

pub async fn is_shutting_down() -> bool {
    let mut ask = tokio::process::Command::new("systemctl");
    is_service()
        && ask
            .arg("is-system-running")
            .output()
            .await
            .is_ok_and(|it| it.stdout.starts_with(b"stopping"))
}

/// The command that becomes this program, in a new scope.
pub(crate) fn in_new_scope() -> Command {
    let mut command = Command::new("systemd-run");
    command.args(["--scope", "--quiet", "--collect", "--description=Berth's keeper and instances"]);
    command.arg(format!("--unit={SCOPE_PREFIX}{:08x}", u32::from_le_bytes(random())));
    command.args(SCOPE_PROPERTIES.map(|property| format!("--property={property}")));
    command.arg(format!("/proc/{}/exe", std::process::id()));
    command
}

pub(crate) fn is_own_scope(cgroup: &Path) -> bool {
    cgroup
        .file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(SCOPE_PREFIX.as_bytes()))
}
