//! What a Compose project needs in the cluster before its workloads: its images and its secrets.

use std::collections::BTreeSet;

use berth_api::client::Client;
use berth_api::status::StatusQuery;
use berth_core::model::FullName;
use berth_file::WorkloadFile;
use berth_file::compose::is_compose;
use serde_json::Value;

use crate::failure::Failure;
use crate::workload_file::Loaded;
use crate::{images, output};

impl Loaded {
    /// Builds its images on this machine. Nothing is sent yet.
    pub async fn build(self) -> Result<Self, Failure> {
        let complete = self.complete()?;
        for build in &complete.preparations.builds {
            images::build(build).await?;
        }
        Ok(complete)
    }

    /// Sends the images that have been built, and the secrets. Returns the file that is to follow.
    pub async fn send_ahead(self, client: &mut Client) -> Result<WorkloadFile, Failure> {
        let Self { path, mut file, preparations } = self;
        for (name, bind) in preparations.not_data {
            let name = FullName { namespace: file.group.namespace.clone(), name };
            if client.volume(&name, false).await.is_ok_and(|it| !it.workloads.is_empty()) {
                return Err(anyhow::anyhow!("{bind} has files now, or the binds around it have changed, which would hide the data in its volume {name}: undo that, or name that volume in the file").into());
            }
        }
        for build in &preparations.builds {
            // Whoever pushes this name meanwhile must not change what this file runs.
            let id = images::push(client, &build.image).await?.id;
            set_edition(&mut file, &id, |it| it["image"] == *build.image);
        }
        for (name, value) in preparations.secrets {
            let name = FullName { namespace: file.group.namespace.clone(), name };
            let secret = client.ensure_secret(&name, value).await?;
            for workload in &secret.behind {
                output::warn(&format!(
                    "{workload} keeps an earlier {} until `berth restart {}`",
                    name.name,
                    name.sibling(workload)
                ));
            }
        }
        if is_compose(&path) && file.group.specs.len() > 1 && is_split(client).await == Some(true) {
            output::warn(
                "services on different machines cannot reach each other until `berth overlay on`",
            );
        }
        Ok(file)
    }
}

/// Sets the `edition` of each container whose table passes.
pub(crate) fn set_edition(file: &mut WorkloadFile, edition: &str, passes: impl Fn(&Value) -> bool) {
    fn values(table: Option<&mut Value>) -> impl Iterator<Item = &mut Value> {
        table.and_then(Value::as_object_mut).into_iter().flat_map(|it| it.values_mut())
    }
    let set = |table: &mut Value| {
        if table.get("image").is_some() && passes(table) {
            table["edition"] = edition.into();
        }
    };
    for workload in values(file.document.get_mut("workload")) {
        set(workload);
        values(workload.get_mut("resource")).for_each(set);
    }
}

/// Whether the nodes are on several machines with no overlay. A limited token cannot tell.
async fn is_split(client: &mut Client) -> Option<bool> {
    if client.overlay(None).await.ok()?.value.on {
        return Some(false);
    }
    let nodes = client.status(&StatusQuery::default()).await.ok()?.value.nodes;
    let machines = nodes.iter().map(|node| node.address.ip()).filter(|ip| !ip.is_loopback());
    Some(BTreeSet::from_iter(machines).len() > 1)
}
