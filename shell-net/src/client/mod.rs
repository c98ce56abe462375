//! A client of the public API.

mod config;

pub use config::{ClientConfig, dev_config_path};
