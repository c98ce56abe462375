//! The guard fences a container that cannot be put on a [leash](super::leash). It is process 1 of a
//! container of its own, whose PID namespace the workload's container joins, and lives for as long as
//! its socket to the driver is open. A container that the engine starts too late finds no namespace to
//! join.

use std::collections::HashMap;
use std::io;

use bollard::models::{ContainerCreateBody, HostConfig};
use rustix::process::{self, DumpableBehavior};

use super::body::unlogged;
use super::tether::{self, Rendezvous, Tether};
use crate::engine::{Engine, GUARD_IMAGE};
use crate::keeper::driver::Brief;
use crate::os::sys;

const SOCKET: &str = "/driver.sock";

/// Runs this process as a guard. A driver of an earlier version may be at the other end.
pub fn run_guard() -> anyhow::Result<()> {
    // The workload shares the guard's PID namespace, and must not trace the guard or reach its
    // socket.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    sys::discard_children();
    io::copy(&mut tether::call(SOCKET)?, &mut io::sink())?;
    Ok(())
}

pub(super) fn name(container: &str) -> String {
    format!("{container}.guard")
}

/// Starts a guard, and returns it with its container's id once it has called.
pub(super) async fn start(
    engine: &Engine,
    container: &str,
    brief: &Brief<'_>,
    labels: Option<HashMap<String, String>>,
) -> anyhow::Result<(Tether, String)> {
    let mut body = ContainerCreateBody {
        image: Some(GUARD_IMAGE.to_owned()),
        user: Some(format!("{}:{}", process::geteuid().as_raw(), process::getegid().as_raw())),
        labels,
        network_disabled: Some(true),
        host_config: Some(HostConfig {
            network_mode: Some("none".to_owned()),
            auto_remove: Some(true),
            init: Some(false),
            readonly_rootfs: Some(true),
            cap_drop: Some(vec!["ALL".to_owned()]),
            log_config: Some(unlogged()),
            ..Default::default()
        }),
        ..Default::default()
    };
    let rendezvous = Rendezvous::new(brief)?;
    rendezvous.equip(&mut body, "guard", SOCKET)?;
    let id = engine.create(&name(container), body).await?;
    Ok((rendezvous.start(engine, &id).await?, id))
}
