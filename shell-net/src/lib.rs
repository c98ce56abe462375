pub mod api;
pub mod client;
pub mod clock;
pub mod handle;
pub mod identity;
pub mod node;
pub mod store;
pub mod units;
