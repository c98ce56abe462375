//! `berth ca`: replacing the cluster's authority and root key, and bringing a client up to date.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Context;
use berth_api::api_tokens::{NEVER, TokenTerms};
use berth_api::ca::Authority;
use berth_api::client::{Client, ClientConfig, ClientError, write_private};
use berth_base::identity::keys::spell;
use berth_base::identity::{RootKey, fingerprint, hex, random};
use berth_core::model::Role;
use serde_json::json;

use crate::failure::Failure;
use crate::global::Global;
use crate::output::{self, to_the_second};

const EXAMPLES: &str =
    "Examples:\n  berth ca rotate\n  berth ca rotate --root-key /media/safe/root.key";
/// How long the command waits for the nodes that are up to get their certificates.
const PATIENCE: Duration = Duration::from_secs(30);

/// Replace the cluster's certificate authority and root key, as after a theft
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Replace both, with no restart. Remove a stolen server first
    #[command(after_help = EXAMPLES)]
    Rotate {
        /// A new file for the new root key [default: root-N.key, beside the configuration]
        #[arg(long, value_name = "FILE")]
        root_key: Option<PathBuf>,
    },
    /// Show the authority, and the nodes that have yet to get a certificate from it
    #[command(after_help = "Example:\n  berth ca status")]
    Status,
    /// Write the present authority into the client configuration, which then believes no earlier one
    #[command(after_help = "Example:\n  berth ca update --config ci.toml")]
    Update,
}

pub(crate) async fn run(Args { command }: Args, global: &Global) -> Result<(), Failure> {
    let authority = global.client()?.authority(None).await?.value;
    match command {
        Command::Status => global.show(&authority, describe),
        Command::Update => {
            let path = global.config_path();
            edit(&path, |config| config.believe(&authority.ca))?;
            global.show(&authority, |it| format!("{}\n{}: updated", describe(it), path.display()))
        }
        Command::Rotate { root_key } => rotate(&authority, root_key, global).await,
    }
}

async fn rotate(
    old: &Authority,
    key_path: Option<PathBuf>,
    global: &Global,
) -> Result<(), Failure> {
    let config = global.config_path();
    let mut beside = (2..).map(|number| config.with_file_name(format!("root-{number}.key")));
    let key_path = key_path.or_else(|| beside.find(|it| !it.exists())).expect("one is free");
    // The key is on disk before the cluster depends on it, and never replaces another.
    File::create_new(&key_path)
        .map_err(|error| Failure::usage(format!("cannot make {}: {error}", key_path.display())))?;
    let discard = |failure: Failure| {
        std::fs::remove_file(&key_path).ok();
        failure
    };
    let root = RootKey::generate();
    let prepare = async {
        write_private(&key_path, spell(&root)?.as_bytes())
            .with_context(|| format!("cannot write {}", key_path.display()))?;
        revoke_exposed_tokens(old, global).await
    };
    let mut client = prepare.await.map_err(discard)?;
    match client.rotate_authority(&(&root).into()).await {
        Ok(_) => {}
        Err(ClientError::Refused(error)) if error.status.is_client_error() => {
            return Err(discard(ClientError::Refused(error).into()));
        }
        Err(error) => {
            return Err(Failure::from(error).advise(format!(
                "Keep {}: if `berth ca status` shows a new rotation, it is the root key.",
                key_path.display()
            )));
        }
    }
    output::note(format_args!(
        "The new root key is {}: move it off this machine. Keep the old one for older snapshots.",
        key_path.display()
    ));
    let new =
        await_nodes(&mut client).await.map_err(|error| Failure::from(error).after_commit())?;
    let is_updated = edit(&config, |it| it.believe(&new.ca)).is_ok();
    let rest = if is_updated { "every other" } else { "this and every other" };
    output::note(format_args!("Run `berth ca update` with {rest} client configuration."));
    let mut answer = json!(new);
    answer["root_key_file"] = json!(key_path.to_string_lossy());
    global.show(&answer, |_| describe(&new))
}

/// A removed server's disk has these tokens. Returns a client whose token is not among them.
async fn revoke_exposed_tokens(old: &Authority, global: &Global) -> Result<Client, Failure> {
    let mut client = global.client()?;
    if old.exposed_tokens.iter().any(|token| token.is_own) {
        let name = format!("admin-{}", hex(&random::<3>())).parse().ok();
        let ttl = Some(NEVER.to_owned());
        let terms = TokenTerms { name, role: Role::Admin, namespace: None, host: true, ttl };
        let ((about, new), path) = (client.create_api_token(&terms).await?, global.config_path());
        edit(&path, |config| config.token = new.token)?;
        output::note(format_args!("{} now has the token {}.", path.display(), about.name));
        client = global.client()?;
    }
    for token in &old.exposed_tokens {
        client.revoke_api_token(&token.name).await?;
        output::note(format_args!("Revoked the token {}, which a removed server had.", token.name));
    }
    Ok(client)
}

async fn await_nodes(client: &mut Client) -> Result<Authority, ClientError> {
    let (mut seen, began) = (client.authority(None).await?, Instant::now());
    while seen.value.behind.iter().any(|node| node.live) && began.elapsed() < PATIENCE {
        seen =
            client.authority(Some((&seen.tag, PATIENCE.saturating_sub(began.elapsed())))).await?;
    }
    Ok(seen.value)
}

fn edit(path: &Path, change: impl FnOnce(&mut ClientConfig)) -> anyhow::Result<()> {
    // A link stays a link.
    let path = path.canonicalize().with_context(|| format!("cannot rewrite {}", path.display()))?;
    let mut config = ClientConfig::load(&path)?;
    change(&mut config);
    config.save(&path)
}

fn describe(authority: &Authority) -> String {
    let since = authority.rotated_at.as_deref().map_or("the founding".to_owned(), to_the_second);
    let digest = fingerprint(&authority.ca).map(|it| hex(&it)).unwrap_or_default();
    let mut text = format!("The authority is sha256:{digest}, since {since}.");
    for node in &authority.behind {
        text += &format!("\n{} gets its new certificate when it is in touch.", node.name);
        if node.server {
            text += " If it was stolen, remove it and rotate again: a member gets every new key.";
        }
    }
    for token in &authority.exposed_tokens {
        text += &format!("\nThe token {} is on the disk of a removed server.", token.name);
    }
    text
}
