//! The files and directories that an instance is given.

pub(crate) mod files;
pub(crate) mod handover;
mod placeholder;
pub(crate) mod plan;
pub(crate) mod stage;
pub(crate) mod view;
