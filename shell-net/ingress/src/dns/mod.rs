//! Service DNS, over UDP and TCP. It answers for `berth.`, and tells a container the names of
//! its namespace. It forwards other names for the node's own instances, and refuses them to the rest.

mod forward;
mod resolver;
mod zone;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;

pub(crate) use resolver::Resolver;

use crate::listen;
use crate::udp::{Datagrams, Sender};

pub(crate) const DNS_PORT: u16 = 53;
/// At most this many queries, and this many connections, are open at once. More queries are
/// dropped, and more connections wait.
const MAX_QUERIES: usize = 512;
const MAX_CONNECTIONS: usize = 64;
const MAX_QUERY_BYTES: usize = 1232;
const TCP_TIMEOUT: Duration = Duration::from_secs(5);

/// The future serves until it is dropped.
pub(crate) fn serve(
    address: SocketAddr,
    resolver: Arc<Resolver>,
) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    let bound = listen::tcp(address).and_then(|tcp| Ok((tcp, Arc::new(listen::udp(address)?))));
    let (tcp, udp) = bound.with_context(|| format!("cannot serve DNS on {address}"))?;
    Ok(async move {
        let (mut queries, mut connections, mut buffer) =
            (JoinSet::new(), JoinSet::new(), [0; MAX_QUERY_BYTES]);
        loop {
            tokio::select! {
                received = udp.receive(&mut buffer) => {
                    if let Ok((length, client)) = received
                        && queries.len() < MAX_QUERIES
                    {
                        let query = buffer[..length].to_vec();
                        queries.spawn(reply(udp.clone(), client, query, resolver.clone()));
                    }
                }
                (socket, _) = listen::next_client(&tcp), if connections.len() < MAX_CONNECTIONS => {
                    connections.spawn(converse(socket, resolver.clone()));
                }
                Some(_) = queries.join_next() => {}
                Some(_) = connections.join_next() => {}
            }
        }
    })
}

async fn reply(socket: Arc<Datagrams>, client: Sender, query: Vec<u8>, resolver: Arc<Resolver>) {
    if let Some(answer) = zone::answer(&query, client.address, &resolver, true).await {
        socket.answer(&answer, client).await.ok();
    }
}

/// Answers queries over TCP, where each message has its length before it.
async fn converse(mut socket: TcpStream, resolver: Arc<Resolver>) -> io::Result<()> {
    let client = socket.peer_addr()?;
    loop {
        timeout(TCP_TIMEOUT, async {
            let mut query = vec![0; socket.read_u16().await?.into()];
            socket.read_exact(&mut query).await?;
            let answer = zone::answer(&query, client, &resolver, false)
                .await
                .ok_or(io::ErrorKind::InvalidData)?;
            socket.write_all(&[&(answer.len() as u16).to_be_bytes(), &answer[..]].concat()).await
        })
        .await??;
    }
}
