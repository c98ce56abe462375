//! The files and directories that an instance is given.

pub mod files;
mod placeholder;
pub(crate) mod plan;
pub(crate) mod view;
