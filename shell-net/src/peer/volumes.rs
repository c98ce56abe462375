//! A volume's files on their way between nodes. A worker takes streams from servers alone, so the target
//! of a move asks a server, which sees in its state that the move is real, and passes both ways on.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use berth_core::model::{ByteCount, NodeId, Peer, Version, VolumeId};
use berth_core::rules::volume::source_of_move;
use berth_core::wire::{Access, CopySource};
use berth_host::storage::{Line, MAX_PART_BYTES, Part, Storage, Ticket};
use quinn::{RecvStream, SendStream};

use super::Peers;
use super::stream::{Opening, converse, receive_all, send_all};

impl Peers {
    pub fn storage(&self) -> &Arc<Storage> {
        &self.0.storage
    }

    /// Makes one pass of a move into this node's `volume`.
    pub async fn fill(
        &self,
        volume: VolumeId,
        transfer: Version,
        source: CopySource,
        progress: impl Fn(ByteCount, ByteCount) + Send + 'static,
    ) -> anyhow::Result<()> {
        let line = self
            .reach_source(
                source.node,
                Ticket { volume: source.volume, transfer, access: Access::Send },
            )
            .await?;
        self.0
            .storage
            .serve(Ticket { volume, transfer, access: Access::Fill }, line, progress)
            .await
    }

    /// Has a node do its side of a transfer. Only a server may ask another.
    pub async fn reach_volume(
        &self,
        node: (NodeId, SocketAddr),
        ticket: Ticket,
    ) -> anyhow::Result<Line> {
        if node.0 == self.0.id {
            Ok(self.serve_here(ticket))
        } else {
            self.dial_line(node, Opening::Volume(ticket)).await
        }
    }

    pub(super) fn serve_here(&self, ticket: Ticket) -> Line {
        let ((own, other), storage) = (Line::pair(), self.0.storage.clone());
        tokio::spawn(async move { storage.serve(ticket, own, |_, _| {}).await });
        other
    }

    /// A line that only tells the cause, if the source cannot be reached for this node.
    pub(super) async fn relay(&self, target: Peer, ticket: Ticket) -> Line {
        self.source_for(target.id, ticket).await.unwrap_or_else(|cause| {
            let (own, other) = Line::pair();
            own.to.try_send(Part::End(Err(format!("{cause:#}")))).ok();
            other
        })
    }

    /// Carries the line over a stream, until this end of it has no more to say.
    pub(super) async fn carry_line(
        &self,
        Line { to, from }: Line,
        sending: SendStream,
        receiving: RecvStream,
    ) -> anyhow::Result<()> {
        let receive = async move { receive_all(receiving, &to, MAX_PART_BYTES).await };
        tokio::join!(send_all(from, sending, self.floor()), receive).0
    }

    async fn reach_source(&self, node: NodeId, ticket: Ticket) -> anyhow::Result<Line> {
        let mut servers = Vec::from_iter(self.connections().directory.serving());
        if node == self.0.id {
            return Ok(self.serve_here(ticket));
        } else if servers.iter().any(|&(id, _)| id == self.0.id) {
            return self.source_for(self.0.id, ticket).await;
        }
        // Another server is asked each time, since one may be cut off from the source.
        let first = usize::from(berth_base::identity::random::<1>()[0]) % servers.len().max(1);
        servers.rotate_left(first);
        servers.sort_by_key(|&(id, _)| id != node);
        let mut failure = anyhow!("no server is known");
        for server in servers {
            match self.dial_line(server, Opening::Relay(ticket)).await {
                Ok(line) => return Ok(line),
                Err(cause) => failure = cause,
            }
        }
        Err(failure)
    }

    async fn source_for(&self, target: NodeId, ticket: Ticket) -> anyhow::Result<Line> {
        let state = self.0.inbox.state().await;
        let state = state.as_ref().filter(|_| ticket.access == Access::Send);
        let node = state.and_then(|it| source_of_move(it, ticket.volume, ticket.transfer, target));
        let node = node.context("the server knows of no such move")?;
        self.reach_volume((node.id, node.profile.address), ticket).await
    }

    async fn dial_line(
        &self,
        (node, address): (NodeId, SocketAddr),
        opening: Opening,
    ) -> anyhow::Result<Line> {
        let connection = self.dial_stream(node, address).await;
        let connection = connection.with_context(|| format!("cannot reach {address}"))?;
        let (own, other) = Line::pair();
        converse(connection, opening, self.floor(), (own.from, own.to), MAX_PART_BYTES)
            .await
            .map(|()| other)
    }
}
