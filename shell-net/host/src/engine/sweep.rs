//! The node's watch on its container engine. It tells the core whether the engine answers, and
//! removes those of the node's containers that no driver has a record of.

use std::time::Duration;

use berth_base::warnings;
use berth_core::Input;
use tokio::sync::mpsc::Sender;

use super::{Engine, EngineSite, within};
use crate::record;

const INTERVAL: Duration = Duration::from_secs(5);
/// A starting node waits no longer than this for the engine.
const FIRST_TIMEOUT: Duration = Duration::from_secs(2);
pub(super) const REMOVAL_TIMEOUT: Duration = Duration::from_secs(30);

pub async fn answers(site: &EngineSite) -> bool {
    let connected = within(FIRST_TIMEOUT, site.connect()).await.flatten();
    connected
        .inspect_err(|cause| tracing::info!("this node takes no containers: {cause:#}"))
        .is_ok()
}

pub async fn watch(site: EngineSite, mut answered: bool, inputs: Sender<Input>) {
    loop {
        let found = look(&site).await;
        let answers = found.is_ok();
        if std::mem::replace(&mut answered, answers) != answers {
            warnings::warn(match &found {
                Ok(_) => "the container engine answers: this node takes containers".to_owned(),
                Err(cause) => format!("this node takes no new containers: {cause:#}"),
            });
            inputs.send(Input::Engine { answers }).await.ok();
        }
        if let Ok((engine, leftovers)) = found {
            for id in leftovers {
                if let Err(cause) = within(REMOVAL_TIMEOUT, engine.remove(&id)).await.flatten() {
                    warnings::warn(format!("cannot remove the leftover container {id}: {cause:#}"));
                }
            }
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

async fn look(site: &EngineSite) -> anyhow::Result<(Engine, Vec<String>)> {
    let engine = site.connect().await?;
    let leftovers = engine.leftovers(&record::directory(&site.node_dir)).await?;
    Ok((engine, leftovers))
}
