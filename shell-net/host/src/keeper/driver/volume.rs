//! A volume resource. The node has made its directory, and the resource is up for as long as the
//! directory is there.

use std::fs;
use std::time::Duration;

use anyhow::{Context, ensure};
use berth_core::keeper::Launch;
use berth_core::model::Exit;

use super::Driver;
use crate::os::channel::words;

const LOOK_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct Volume<'a>(&'a str);

impl<'a> Volume<'a> {
    pub fn new(launch: &'a Launch) -> anyhow::Result<Self> {
        Ok(Self(&launch.binds.first().context("this node does not have its volume")?.root))
    }

    fn look(&self) -> anyhow::Result<()> {
        let found = fs::metadata(self.0).with_context(|| format!("cannot find {}", self.0))?;
        ensure!(found.is_dir(), "{} is not a directory", self.0);
        Ok(())
    }
}

impl Driver for Volume<'_> {
    async fn start(&self) -> anyhow::Result<Option<u32>> {
        self.look().map(|()| None)
    }

    async fn watch(&self) -> Exit {
        loop {
            tokio::time::sleep(LOOK_INTERVAL).await;
            if let Err(cause) = self.look() {
                return Exit::Vanished(words(&cause));
            }
        }
    }

    async fn stop(&self) -> anyhow::Result<()> {
        Ok(())
    }
}
