//! Messages over one connection: a stream for each lane in each direction, the urgent one first.

use berth_base::warnings::warn;
use berth_core::Input;
use berth_core::format::BeyondFloor;
use berth_core::model::Peer;
use berth_core::wire::{Lane, MAX_SERVER_FRAME_BYTES, MAX_WORKER_FRAME_BYTES, Message};
use quinn::{Connection, ConnectionError, VarInt};
use tokio::sync::mpsc;

use super::frame::{self, FrameError};
use crate::core_loop::Inbox;

/// This many messages may wait for one lane of one connection. More are dropped.
const MAX_QUEUED_MESSAGES: usize = 1024;
/// This code closes a connection whose peer broke the rules, with the rule as the reason.
pub(super) const REFUSED: VarInt = VarInt::from_u32(1);

/// This code closes a connection whose peer has been removed from the cluster.
const EXPELLED: VarInt = VarInt::from_u32(2);

pub(super) struct PeerLink {
    pub connection: Connection,
    urgent: mpsc::Sender<Message>,
    bulk: mpsc::Sender<Message>,
}

impl PeerLink {
    /// Makes a link of a connection. The returned future carries the traffic, and ends with the
    /// connection.
    pub fn open(
        connection: Connection,
        peer: Peer,
        inbox: Inbox,
    ) -> (Self, impl Future<Output = ()>) {
        let (urgent, urgent_queue) = mpsc::channel(MAX_QUEUED_MESSAGES);
        let (bulk, bulk_queue) = mpsc::channel(MAX_QUEUED_MESSAGES);
        let link = Self { connection: connection.clone(), urgent, bulk };
        let traffic = async move {
            tokio::select! {
                biased;
                _ = write_lane(&connection, urgent_queue, 1) => {}
                _ = write_lane(&connection, bulk_queue, 0) => {}
                () = read_lane(&connection, peer, &inbox) => {}
                () = read_lane(&connection, peer, &inbox) => {}
            }
            match connection.close_reason() {
                Some(ConnectionError::ApplicationClosed(close)) if close.error_code == EXPELLED => {
                    inbox.local.send(Input::Expelled { by: peer }).await.ok();
                }
                Some(ConnectionError::ApplicationClosed(close)) if close.error_code == REFUSED => {
                    warn(format!("node {} refused this node: {:?}", peer.id, close.reason))
                }
                Some(ConnectionError::ConnectionClosed(close)) => {
                    warn(format!("node {} refused this node: {:?}", peer.id, close.to_string()))
                }
                Some(_) => {}
                None => connection.close(VarInt::from_u32(0), b""),
            }
        };
        (link, traffic)
    }

    pub fn is_open(&self) -> bool {
        self.connection.close_reason().is_none()
    }

    /// Whether this end dialled the connection.
    pub fn was_dialled(&self) -> bool {
        self.connection.side().is_client()
    }

    pub fn send(&self, message: Message) {
        let queue = match message.lane() {
            Lane::Urgent => &self.urgent,
            Lane::Bulk => &self.bulk,
        };
        let _ = queue.try_send(message);
    }
}

pub(super) fn expel(connection: &Connection) {
    connection.close(EXPELLED, b"this node has been removed");
}

pub(super) fn refuse(connection: &Connection, peer: Peer, reason: &str) {
    warn(format!("closed a connection with node {}: {reason}", peer.id));
    connection.close(REFUSED, reason.as_bytes());
}

async fn write_lane(
    connection: &Connection,
    mut queue: mpsc::Receiver<Message>,
    priority: i32,
) -> anyhow::Result<()> {
    let mut stream = connection.open_uni().await?;
    stream.set_priority(priority)?;
    while let Some(message) = queue.recv().await {
        let floor = message.floor();
        match frame::write(&mut stream, message, floor).await {
            // Any message may be lost, and this one is sent again once the floor is known.
            Err(error) if error.is::<BeyondFloor>() => warn(format!("dropped a message: {error}")),
            written => written?,
        }
    }
    Ok(())
}

async fn read_lane(connection: &Connection, peer: Peer, inbox: &Inbox) {
    let limit = if peer.is_server { MAX_SERVER_FRAME_BYTES } else { MAX_WORKER_FRAME_BYTES };
    let Ok(mut stream) = connection.accept_uni().await else { return };
    loop {
        match frame::read(&mut stream, limit).await {
            Ok(message) => inbox.deliver(peer, message).await,
            Err(FrameError::Ended) => return,
            Err(error) => return refuse(connection, peer, &error.to_string()),
        }
    }
}
