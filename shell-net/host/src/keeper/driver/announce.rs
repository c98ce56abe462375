//! Tells a link's neighbours that an address has moved here.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddrV6};

use socket2::{Domain, Protocol, Socket, Type};

use crate::os::sys;

type Mac = [u8; 6];

const ALL_NODES: Ipv6Addr = Ipv6Addr::new(0xff02, 0, 0, 0, 0, 0, 0, 1);

pub(super) fn announce(ip: IpAddr, interface: u32, mac: Mac) -> io::Result<()> {
    match ip {
        IpAddr::V4(ip) => sys::broadcast(interface, libc::ETH_P_ARP as u16, &arp(ip, mac)),
        IpAddr::V6(ip) => {
            let socket = Socket::new(Domain::IPV6, Type::RAW, Some(Protocol::ICMPV6))?;
            // Receivers drop an advertisement that may have passed a router.
            socket.set_multicast_hops_v6(255)?;
            socket.set_multicast_if_v6(interface)?;
            socket.bind(&SocketAddrV6::new(ip, 0, 0, interface).into())?;
            let everyone = SocketAddrV6::new(ALL_NODES, 0, 0, interface);
            socket.send_to(&advertisement(ip, mac), &everyone.into()).map(drop)
        }
    }
}

/// Builds RFC 5227's announcement: a request, for IPv4 on Ethernet, whose sender is its target.
fn arp(ip: Ipv4Addr, mac: Mac) -> Vec<u8> {
    [&[0, 1, 8, 0, 6, 4, 0, 1][..], &mac, &ip.octets(), &[0; 6], &ip.octets()].concat()
}

/// Builds RFC 4861's unsolicited neighbour advertisement, with its override flag and the target's
/// link-layer address. The kernel fills in the checksum.
fn advertisement(ip: Ipv6Addr, mac: Mac) -> Vec<u8> {
    [&[136, 0, 0, 0, 0x20, 0, 0, 0][..], &ip.octets(), &[2, 1], &mac].concat()
}
