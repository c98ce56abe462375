//! The operating system's processes, users, namespaces and sockets, as the rest of this crate uses them.

pub(crate) mod account;
pub(crate) mod beneath;
pub(crate) mod channel;
pub mod directories;
pub mod isolation;
pub(crate) mod process;
pub(crate) mod program;
#[allow(unsafe_code)]
pub(crate) mod sys;
