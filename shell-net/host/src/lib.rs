//! All that a node does to its own machine: the keeper's process with its drivers, cgroups, mounts and
//! logs, the container engine, and the preparations, probes and searches that the core asks for. It
//! knows nothing of other nodes or of the API.

pub mod census;
mod cgroup;
pub mod engine;
pub mod fence_agent;
mod firewall;
pub mod keeper;
pub mod logs;
pub mod machine;
pub mod mounts;
pub mod os;
pub mod prepare;
pub mod probe;
mod record;
mod secrets;
mod setting;
pub mod systemd;
