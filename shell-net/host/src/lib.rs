//! All that a node does to its own machine: the keeper's process with its drivers, cgroups, mounts and
//! logs, the container engine, and the preparations, probes and searches that the core asks for. It
//! knows nothing of other nodes or of the API.

pub mod census;
mod cgroup;
pub mod copy;
pub mod engine;
pub mod fence_agent;
mod firewall;
pub mod keeper;
pub mod logs;
pub mod machine;
mod mounts;
pub mod os;
pub mod prepare;
pub mod probe;
pub mod quiet;
pub mod reach;
mod record;
pub mod sandbox;
mod secrets;
mod setting;
pub mod sockets;
pub mod storage;
pub mod systemd;
pub mod usage;
