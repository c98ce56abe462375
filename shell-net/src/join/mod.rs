//! Joining a cluster, over HTTPS. The joiner's key never leaves it, and its token's secret goes
//! only to a server of the CA that the token names.

mod admit;
mod apply;
#[cfg(test)]
mod tests;

use berth_core::format::Format;
use berth_core::membership::{Directory, NodeId, Profile, Roles};
use berth_core::name::NodeName;
use serde::{Deserialize, Serialize};

pub(crate) use admit::router;
pub use apply::NoServerAnswered;
pub(crate) use apply::apply;

use crate::identity::Grant;

const PATH: &str = "/v1/join";

#[derive(Serialize, Deserialize)]
pub(crate) struct Application {
    pub name: NodeName,
    pub roles: Roles,
    pub profile: Profile,
    /// A certificate signing request. Its signature is what keeps a used token from serving anyone
    /// who merely knows the public key.
    pub request: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Admission {
    pub id: NodeId,
    pub grant: Grant,
    pub directory: Directory,
}

impl Format for Application {
    const NAME: &'static str = "request to join";
    const VERSION: u8 = 1;
}

impl Format for Admission {
    const NAME: &'static str = "answer to a join";
    const VERSION: u8 = 1;
}
