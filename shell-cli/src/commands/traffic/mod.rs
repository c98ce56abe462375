//! The commands for reaching workloads: hostnames, IP leases and the overlay.

pub(super) mod hostname;
pub(super) mod ip;
pub(super) mod overlay;
