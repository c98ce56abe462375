//! The overlay's network interface, which the ingress makes and the host lets containers use.

pub const INTERFACE: &str = "berth0";
/// This is WireGuard's usual MTU on a network that carries 1,500 bytes.
pub const MTU: u16 = 1420;
