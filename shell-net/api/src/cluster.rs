//! The cluster's servers and settings.

use std::net::SocketAddr;

use berth_core::model;
use berth_file::units::format_duration;
use berth_file::value::DurationText;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Servers {
    pub servers: Vec<SocketAddr>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Settings {
    pub lease: String,
    pub max_voters: u8,
    pub certificate_lifetime: String,
}

/// The settings to change. One that is left out stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSettings {
    #[schemars(with = "Option<DurationText>")]
    pub lease: Option<String>,
    /// The most servers that vote: 1, 3, 5 or 7.
    pub max_voters: Option<u8>,
    #[schemars(with = "Option<DurationText>")]
    pub certificate_lifetime: Option<String>,
}

impl From<model::Settings> for Settings {
    fn from(model::Settings { lease, max_voters, certificate_lifetime }: model::Settings) -> Self {
        let [lease, certificate_lifetime] = [lease, certificate_lifetime].map(format_duration);
        Self { lease, max_voters, certificate_lifetime }
    }
}
