//! The files and directories that an instance is given.

pub(crate) mod binds;
pub mod files;
