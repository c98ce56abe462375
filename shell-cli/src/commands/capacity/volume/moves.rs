//! `berth volume move` and `recover`: which node has a volume's data.

use std::time::Duration;

use berth_api::client::Client;
use berth_api::events::EventsQuery;
use berth_api::list::ListQuery;
use berth_api::volumes::{MoveRequest, RecoverRequest, Volume};
use berth_core::model::{FullName, NodeName};

use crate::describe::volumes::{condition, transfer};
use crate::failure::Failure;
use crate::global::{GivenName, Global, short_name};
use crate::output::{self, to_the_second};
use crate::wait::{Meter, WaitFlags};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub(super) struct Move {
    /// NAME or NAMESPACE/NAME
    name: GivenName,
    /// Where to, or for a mirror where its second copy is to be [default: the node with most room]
    #[arg(long, value_name = "NODE")]
    to: Option<NodeName>,
    /// Make it mirrored, on its own node and one more
    #[arg(long)]
    mirror: bool,
    /// End the move, backup or restore that it is in
    #[arg(long, conflicts_with_all = ["to", "mirror"])]
    cancel: bool,
    #[command(flatten)]
    wait: WaitFlags,
}

#[derive(clap::Args)]
pub(super) struct Recover {
    /// NAME or NAMESPACE/NAME
    name: GivenName,
    /// The node that has the old copy
    #[arg(long, value_name = "NODE")]
    from: NodeName,
    /// Give up the writes that only the other copy has. Without this, it says which those are
    #[arg(long)]
    lose_writes: bool,
}

impl Move {
    pub async fn run(self, client: &mut Client, global: &Global) -> Result<(), Failure> {
        let name = global.resolve(self.name)?;
        if self.cancel {
            return global.show(&client.cancel_transfer(&name).await?, |it| {
                format!("{}: cancelled", it.name)
            });
        }
        let mut volume =
            client.move_volume(&name, &MoveRequest { to: self.to, mirror: self.mirror }).await?;
        name_companions(client, &volume).await.map_err(Failure::after_commit)?;
        if !self.wait.detach {
            volume = follow(client, volume, self.wait.timeout).await?;
        }
        global.show(&volume, whereabouts)
    }
}

impl Recover {
    pub async fn run(self, client: &mut Client, global: &Global) -> Result<(), Failure> {
        let name = global.resolve(self.name)?;
        let mirror = client.volume(&name, false).await?.mirror;
        let is_old =
            |it: &berth_api::volumes::MirrorCopy| it.node == self.from.as_str() && !it.current;
        if let Some(mirror) = mirror.filter(|it| it.copies.iter().any(is_old) && !self.lose_writes)
        {
            let other = mirror.copies.iter().find(|it| !is_old(it)).map_or("", |it| &it.node);
            let message = format!(
                "this would lose, for good, all that was written on {other} since {}",
                to_the_second(&mirror.since)
            );
            return Err(Failure::failed("would_lose_writes", message)
                .advise("Bring that node back, or add --lose-writes."));
        }
        global.show(
            &client.recover_volume(&name, &RecoverRequest { from: self.from }).await?,
            whereabouts,
        )
    }
}

async fn name_companions(client: &mut Client, volume: &Volume) -> Result<(), Failure> {
    let id = |it: &Volume| it.transfer.as_ref().filter(|it| it.kind == "move").map(|it| it.id);
    for other in client.volumes(&ListQuery::default()).await?.items {
        if other.id != volume.id && id(&other).is_some() && id(&other) == id(volume) {
            let name = short_name(&other.namespace, &other.name);
            output::note(format_args!("{name} moves too, since one workload needs both."));
        }
    }
    Ok(())
}

/// The volumes that only this node has.
pub(crate) async fn only_on(client: &mut Client, node: &str) -> Result<Vec<Volume>, Failure> {
    let all = client.volumes(&ListQuery::default()).await?.items.into_iter();
    let is_filled = |it: &Volume| it.transfer.as_ref().is_some_and(|it| it.kind == "target");
    Ok(all.filter(|it| it.kind == "local" && it.nodes == [node] && !is_filled(it)).collect())
}

/// Moves them one after another, each with those that must go along.
pub(crate) async fn move_all_off(
    client: &mut Client,
    node: &NodeName,
    timeout: Option<Duration>,
) -> Result<(), Failure> {
    let found = client.node(node, None).await?.value.node;
    let node = found.name.as_str();
    for listed in only_on(client, node).await? {
        let mut volume = client.volume(&name_of(&listed)?, false).await?;
        if volume.nodes == [node] && volume.transfer.as_ref().is_none_or(|it| it.kind != "move") {
            volume = client.move_volume(&name_of(&listed)?, &MoveRequest::default()).await?;
        }
        let moved = follow(client, volume, timeout).await.map_err(|failure| match found.status.as_str() {
            "ready" => failure,
            _ => failure.advise(format!("What was stopped starts on {node} again only after `berth node undrain {node}`.")),
        })?;
        output::note(whereabouts(&moved));
    }
    Ok(())
}

/// The failure of the volume's last transfer, as its event tells it.
async fn last_failure(client: &mut Client, name: &FullName) -> Option<Failure> {
    let FullName { namespace, name } = name.clone();
    let mut query =
        EventsQuery { namespace: Some(namespace), name: Some(name), ..Default::default() };
    let mut last = None;
    let failure = loop {
        let page = client.events(&query, Duration::ZERO).await.ok()?;
        last = page.items.into_iter().rfind(|it| it.reason == "transfer_failed").or(last);
        if !page.more {
            break last?;
        }
        query.after = Some(page.next);
    };
    Some(Failure::failed(
        "transfer_failed",
        format!("{} was not moved, and is as it was: {}", failure.object.name, failure.note),
    ))
}

/// Waits for the end of the move that the volume is in, if it is in one.
async fn follow(
    client: &mut Client,
    first: Volume,
    timeout: Option<Duration>,
) -> Result<Volume, Failure> {
    let Some(id) = first.transfer.as_ref().map(|it| it.id) else { return Ok(first) };
    let (name, mut meter, mut now) = (name_of(&first)?, Meter::new(timeout), first.clone());
    while let Some(own) = now.transfer.as_ref().filter(|it| it.id == id) {
        let what = format!("{}: {}", short_name(&now.namespace, &now.name), transfer(own));
        meter.show(&what, ((own.done_bytes >> 20) as u32, (own.total_bytes >> 20) as u32))?;
        tokio::time::sleep(LOOK_INTERVAL).await;
        now = client
            .volume(&name, false)
            .await
            .map_err(|error| Failure::from(error).after_commit())?;
    }
    if now.id == first.id {
        let unknown = || {
            Failure::failed("transfer_failed", "the move has ended, and the volume is as it was")
        };
        return Err(last_failure(client, &name).await.unwrap_or_else(unknown));
    }
    Ok(now)
}

pub(super) fn whereabouts(volume: &Volume) -> String {
    let place = format!(
        "{}: on {}",
        short_name(&volume.namespace, &volume.name),
        volume.nodes.join(" and ")
    );
    match condition(volume) {
        note if note.is_empty() => place,
        note => format!("{place}; {note}"),
    }
}

fn name_of(volume: &Volume) -> anyhow::Result<FullName> {
    Ok(FullName { namespace: volume.namespace.parse()?, name: volume.name.parse()? })
}
