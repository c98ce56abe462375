//! The kernel translates only the first packet of a flow, and remembers the rest. A connection ends with
//! its instance, but a steady sender of UDP would go on to one that has gone. So its flow is forgotten.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use berth_core::model::slice_of;
use berth_core::state::routing::NAME_RANGE;
use berth_core::wire::Names;
use futures_util::StreamExt;
use netlink_packet_netfilter::conntrack::{
    ConntrackAttribute, ConntrackMessage, IPTuple, ProtoTuple, Protocol, Tuple,
};
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily,
};
use rtnetlink::packet_core::{
    NLM_F_ACK, NLM_F_DUMP, NLM_F_REQUEST, NetlinkMessage, NetlinkPayload,
};
use rtnetlink::sys::SocketAddr;
use rtnetlink::sys::protocols::NETLINK_NETFILTER;
use tokio_util::task::AbortOnDropHandle;

/// Forgets the UDP flows from this node's containers to a name that no longer leads to their instance.
pub(crate) async fn forget_stale(old: Option<&Names>, new: &Names) -> anyhow::Result<()> {
    let ways = ways_of(new);
    if new.clients.is_empty() || old.is_some_and(|old| ways_of(old).is_subset(&ways)) {
        return Ok(());
    }
    let (connection, kernel, _) = rtnetlink::proto::new_connection(NETLINK_NETFILTER)?;
    let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
    let ask = |message: ConntrackMessage, flags| {
        let header = NetfilterHeader::new(NetfilterProtoFamily::IPv4, 0, 0);
        let mut message = NetlinkMessage::from(NetfilterMessage::new(header, message));
        message.header.flags = NLM_F_REQUEST | flags;
        kernel.request(message, SocketAddr::new(0, 0))
    };
    let is_stale = |sent: &[Tuple], answered: &[Tuple]| {
        udp_ends(sent).zip(udp_ends(answered)).is_some_and(|((client, name), (instance, _))| {
            slice_of(new.gateway).contains(&client)
                && NAME_RANGE.contains(&name)
                && !ways.contains(&(name, instance))
        })
    };
    let (mut flows, mut stale) = (ask(ConntrackMessage::Get(Vec::new()), NLM_F_DUMP)?, Vec::new());
    while let Some(flow) = flows.next().await {
        use ConntrackAttribute::{CtaTupleOrig, CtaTupleReply};
        match flow.payload {
            NetlinkPayload::Error(error) => return Err(error.to_io().into()),
            NetlinkPayload::InnerMessage(NetfilterMessage {
                inner: NetfilterMessageInner::Conntrack(ConntrackMessage::New(flow)),
                ..
            }) => match &flow[..] {
                [key @ CtaTupleOrig(sent), CtaTupleReply(answered), ..]
                    if is_stale(sent, answered) =>
                {
                    stale.push(key.clone())
                }
                _ => {}
            },
            _ => {}
        }
    }
    for key in stale {
        // It may have ended by itself meanwhile.
        ask(ConntrackMessage::Delete(vec![key]), NLM_F_ACK)?.next().await;
    }
    Ok(())
}

/// Each name's address with that of each of its instances.
fn ways_of(names: &Names) -> BTreeSet<(Ipv4Addr, Ipv4Addr)> {
    let all = names.zones.values().flatten();
    all.flat_map(|named| named.backends.iter().map(|&(_, to)| (named.ip, to))).collect()
}

/// The source and the destination of one direction of a flow, if that is of UDP.
fn udp_ends(tuple: &[Tuple]) -> Option<(Ipv4Addr, Ipv4Addr)> {
    use IPTuple::{DestinationAddress, SourceAddress};
    let [Tuple::Ip(ends), Tuple::Proto(protocol), ..] = tuple else { return None };
    let [SourceAddress(IpAddr::V4(from)), DestinationAddress(IpAddr::V4(to))] = ends[..] else {
        return None;
    };
    protocol.contains(&ProtoTuple::Protocol(Protocol::Udp)).then_some((from, to))
}
