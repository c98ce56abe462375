//! Looking for what a backfill's records name. An error means that this node cannot tell, which is
//! never taken for "not here".

mod pidfile;

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail};
use berth_base::blocking::on_thread;
use berth_core::model::spec::{Method, Search};
use berth_core::model::{Found, Seen};
use berth_core::state::backfill::Census;
use berth_core::wire::Inquiry;
use bollard::models::RestartPolicyNameEnum as Policy;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::process::Command;

use crate::engine::{EngineSite, cause, has_status, within};
use crate::os::account;
use crate::setting;

const SEARCHES_AT_ONCE: usize = 8;
const ENGINE_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn take(inquiry: Inquiry, site: EngineSite) -> Census {
    let looks = inquiry.searches.iter().cloned().map(|search| look(search, site.clone()));
    let seen = stream::iter(Vec::from_iter(looks)).buffered(SEARCHES_AT_ONCE).try_collect().await;
    inquiry.answer(seen.map_err(|error: anyhow::Error| format!("{error:#}")))
}

async fn look(
    Search { record, method, .. }: Search,
    site: EngineSite,
) -> anyhow::Result<Option<Seen>> {
    let seen = match method {
        Method::Pidfile { path, words } => on_thread(move || pidfile::look(&path, &words)).await,
        Method::ContainerName(name) => {
            within(ENGINE_TIMEOUT, container(&name, &site)).await.flatten()
        }
        Method::Status { command, env, user, working_dir, timeout } => {
            let mut status = Command::new(&command[0]);
            status.args(&command[1..]).env_clear().envs(setting::inherited_environment());
            match user {
                // If the machine has no such user, that user's service is not installed here.
                Some(user) if !account::has_user(&user) => return Ok(None),
                Some(user) => account::run_as(&user, &mut status)?,
                None => {}
            }
            status.envs(env).current_dir(working_dir.as_deref().unwrap_or("."));
            script(status, timeout).await
        }
    };
    seen.with_context(|| format!("cannot look for {record}"))
}

async fn container(name: &str, site: &EngineSite) -> anyhow::Result<Option<Seen>> {
    if !site.socket.try_exists()? {
        return Ok(None);
    }
    let found = match site.connect().await?.api.inspect_container(name, None).await {
        Err(error) if has_status(&error, &[404]) => return Ok(None),
        found => found.map_err(cause)?,
    };
    // The engine also accepts the start of an id in place of a name, so the name is checked.
    let named = found.name.is_some_and(|own| own.strip_prefix('/') == Some(name));
    let running = found.state.and_then(|state| state.running) == Some(true);
    let policy = found.host_config.and_then(|config| config.restart_policy?.name);
    let warning = policy.filter(|policy| !matches!(policy, Policy::NO | Policy::EMPTY));
    let warning = warning.map(|_| {
        format!("its engine would restart it too: run `docker update --restart no {name}`")
    });
    Ok((named && running).then(|| Seen { found: found.id.map(Found::Container), warning }))
}

async fn script(mut status: Command, timeout: Duration) -> anyhow::Result<Option<Seen>> {
    status.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).kill_on_drop(true);
    match tokio::time::timeout(timeout, status.status()).await {
        Ok(Ok(exit)) => {
            Ok(exit.success().then_some(Seen { found: Some(Found::Script), warning: None }))
        }
        Ok(Err(error)) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
        Ok(Err(error)) => bail!("cannot run its status command: {error}"),
        Err(_) => bail!("its status command gave no answer in {timeout:?}"),
    }
}
