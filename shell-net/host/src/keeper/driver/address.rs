//! A floating IP. A fenced one has a lifetime that ends with the lease, and that is extended with it,
//! so the kernel removes the address even if nothing of Berth is left.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use berth_base::clock;
use berth_core::model::Exit;
use futures_util::{StreamExt, TryStreamExt};
use rtnetlink::Handle;
use rtnetlink::packet_route::address::{
    AddressAttribute, AddressHeaderFlags, AddressMessage, CacheInfo,
};
use rtnetlink::packet_route::link::{LinkAttribute, LinkFlags, LinkMessage};
use tokio::sync::watch;

use super::Driver;
use super::announce::announce;
use crate::os::channel::{DriverTerms, words};

const FOR_EVER: u32 = u32::MAX;
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// The pauses before the announcements that follow the first, any of which may be lost.
const REPEATS_MILLIS: [u64; 4] = [200, 400, 800, 1600];

pub(super) struct Address<'a> {
    ip: IpAddr,
    prefix: u8,
    interface: &'a str,
    terms: watch::Receiver<DriverTerms>,
    kernel: Handle,
}

impl<'a> Address<'a> {
    pub fn new(
        ip: IpAddr,
        prefix: u8,
        interface: &'a str,
        terms: watch::Receiver<DriverTerms>,
    ) -> anyhow::Result<Self> {
        let (connection, kernel, _) = rtnetlink::new_connection()?;
        tokio::spawn(connection);
        Ok(Self { ip, prefix, interface, terms, kernel })
    }

    async fn link(&self) -> anyhow::Result<LinkMessage> {
        let (name, links) = (self.interface, self.kernel.link().get().match_name(self.interface));
        let Some(Ok(link)) = Box::pin(links.execute()).next().await else {
            bail!("no such interface: {name}")
        };
        let works = link.header.flags.contains(LinkFlags::Up | LinkFlags::LowerUp);
        ensure!(works, "the interface {name} is down, or has no carrier");
        Ok(link)
    }

    /// Finds the address on any of the machine's interfaces.
    async fn assigned(&self) -> anyhow::Result<Vec<AddressMessage>> {
        let found = self.kernel.address().get().set_address_filter(self.ip).execute();
        found.try_collect().await.context("cannot list the machine's addresses")
    }

    /// Adds the address, or extends its lifetime. That is in whole seconds, so this returns false
    /// if the lease has less than one left.
    async fn assign(&self, link: &LinkMessage) -> anyhow::Result<bool> {
        let left = self.terms.borrow().until.map(|until| until.since(clock::now().monotonic));
        let seconds = left.map_or(FOR_EVER, |left| left.as_secs() as u32);
        if seconds == 0 {
            return Ok(false);
        }
        let mut request =
            self.kernel.address().add(link.header.index, self.ip, self.prefix).replace();
        let mut lifetime = CacheInfo::default();
        // An IPv6 address that is not preferred is never the source of the node's own connections.
        (lifetime.ifa_valid, lifetime.ifa_preferred) =
            (seconds, if self.ip.is_ipv4() { seconds } else { 0 });
        request.message_mut().attributes.push(AddressAttribute::CacheInfo(lifetime));
        if self.ip.is_ipv6() {
            request.message_mut().header.flags |= AddressHeaderFlags::Nodad;
        }
        let added = request.execute().await;
        added
            .map(|()| true)
            .map_err(|error| anyhow!("cannot add {} to {}: {error}", self.ip, self.interface))
    }

    fn announce(&self, link: &LinkMessage) {
        let hardware = link.attributes.iter().find_map(|attribute| match attribute {
            LinkAttribute::Address(bytes) => bytes.as_slice().try_into().ok(),
            _ => None,
        });
        // A failure is ignored, since neighbours that hear nothing find out once their cache
        // entries are stale.
        hardware.into_iter().for_each(|mac| _ = announce(self.ip, link.header.index, mac));
    }

    async fn keep(&self) -> anyhow::Error {
        let mut terms = self.terms.clone();
        loop {
            tokio::time::timeout(LOOK_INTERVAL, terms.changed()).await.ok();
            if let Err(cause) = async { self.assign(&self.link().await?).await }.await {
                return cause;
            }
        }
    }
}

impl Driver for Address<'_> {
    async fn check(&self) -> anyhow::Result<()> {
        self.link().await?;
        ensure!(self.assigned().await?.is_empty(), "this machine already has {}", self.ip);
        Ok(())
    }

    async fn start(&self) -> anyhow::Result<Option<u32>> {
        let (link, mut terms) = (self.link().await?, self.terms.clone());
        while !self.assign(&link).await? {
            terms.changed().await?;
        }
        self.announce(&link);
        Ok(None)
    }

    async fn watch(&self) -> Exit {
        let repeat = async {
            for pause in REPEATS_MILLIS {
                tokio::time::sleep(Duration::from_millis(pause)).await;
                self.link().await.iter().for_each(|link| self.announce(link));
            }
            std::future::pending().await
        };
        tokio::select! {
            cause = self.keep() => Exit::Vanished(words(&cause)),
            never = repeat => never,
        }
    }

    async fn stop(&self) -> anyhow::Result<()> {
        for address in self.assigned().await? {
            // The address may have expired since it was listed.
            if let Err(error) = self.kernel.address().del(address).execute().await {
                ensure!(self.assigned().await?.is_empty(), "cannot remove {}: {error}", self.ip);
            }
        }
        Ok(())
    }
}
