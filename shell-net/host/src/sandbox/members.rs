//! Which addresses are the machine's or the cluster's. The node keeps those of the members in a file,
//! since a gateway outlives its process.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::path::Path;
use std::time::Duration;

use berth_base::iptables::ENGINE_BRIDGES;
use berth_base::overlay::INTERFACE;
use tempfile::NamedTempFile;

use crate::os::directories::make_directories;

const FILE: &str = "members";
/// A node is told of the members just after it is given its first sandbox.
const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);

pub(crate) fn write(node_dir: &Path, members: &BTreeSet<IpAddr>) -> io::Result<()> {
    let directory = node_dir.join(super::SHARED);
    let text = String::from_iter(members.iter().map(|ip| format!("{ip}\n")));
    if std::fs::read_to_string(directory.join(FILE)).is_ok_and(|old| old == text) {
        return Ok(());
    }
    make_directories(&directory, 0o700)?;
    let mut draft = NamedTempFile::new_in(&directory)?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_data()?;
    Ok(draft.persist(directory.join(FILE)).map(drop)?)
}

/// Whether the address is this machine's, a member's, or one on the overlay or an engine's bridge.
pub(super) async fn is_ours(node_dir: &Path, ip: IpAddr) -> io::Result<bool> {
    let ip = ip.to_canonical();
    if ip.is_loopback() || is_behind_this_machine(ip)? {
        return Ok(true);
    }
    let (path, began) = (node_dir.join(super::SHARED).join(FILE), tokio::time::Instant::now());
    while !path.exists() && began.elapsed() < PATIENCE {
        tokio::time::sleep(POLL).await;
    }
    let members = std::fs::read_to_string(path)?;
    Ok(members.lines().any(|line| line.parse::<IpAddr>().is_ok_and(|it| it.to_canonical() == ip)))
}

fn is_behind_this_machine(ip: IpAddr) -> io::Result<bool> {
    let any: IpAddr =
        if ip.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    // This sends nothing. It only asks the kernel which address it would send from.
    let socket = UdpSocket::bind((any, 0))?;
    let source = socket.connect((ip, 9)).and_then(|()| socket.local_addr())?.ip();
    Ok(source == ip
        || nix::ifaddrs::getifaddrs()?.any(|interface| {
            let (name, address) = (interface.interface_name, interface.address);
            let v4 = address.and_then(|it| Some(it.as_sockaddr_in()?.ip().into()));
            let own: Option<IpAddr> =
                v4.or(address.and_then(|it| Some(it.as_sockaddr_in6()?.ip().into())));
            let is_inner = [INTERFACE, "docker0"].contains(&name.as_str())
                || name.starts_with(ENGINE_BRIDGES.trim_end_matches('+'));
            own == Some(ip) || (is_inner && own == Some(source))
        }))
}
