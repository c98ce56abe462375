//! `berth sandbox`: a workload made without a file, and the two ways to put off its end.

use std::time::Duration;

use berth_api::sandboxes::{NewSandbox, Sandbox};
use berth_core::model::Name;
use berth_file::to_spec;
use berth_file::units::parse_duration;
use serde_json::{Map, json};

use crate::describe::phrases;
use crate::failure::Failure;
use crate::global::{GivenName, Global, short_name};
use crate::output;
use crate::wait::follow::follow;
use crate::wait::{POLL, WaitFlags, rollout};

/// Run a command as a new workload, or keep one from expiring
#[derive(clap::Subcommand)]
#[command(after_help = "Examples:\n  berth sandbox create --max-age 1h --on-expiry delete -- \
    sleep 9999\n  berth sandbox extend sandbox-1f2e3d4c5b6a 10m")]
pub(crate) enum Command {
    /// Create a workload under a name that is free, and wait until it runs
    #[command(
        after_help = "Example:\n  berth sandbox create --max-age 1h --on-expiry delete -- sleep 9999"
    )]
    Create(Box<CreateArgs>),
    /// Add to a workload's maximum age
    #[command(after_help = "Example:\n  berth sandbox extend sandbox-1f2e3d4c5b6a 10m")]
    Extend {
        /// NAME or NAMESPACE/NAME
        name: GivenName,
        #[arg(value_name = "DURATION", value_parser = parse_duration)]
        by: Duration,
    },
    /// Mark a workload as in use, which starts its idle time-out again
    #[command(after_help = "Example:\n  berth sandbox touch sandbox-1f2e3d4c5b6a")]
    Touch {
        /// NAME or NAMESPACE/NAME
        name: GivenName,
    },
}

#[derive(clap::Args)]
pub(crate) struct CreateArgs {
    /// [default: a generated one]
    #[arg(long)]
    name: Option<Name>,
    /// Cores, such as 0.5 or 500m [default: 100m]
    #[arg(long, allow_negative_numbers = true)]
    cpu: Option<String>,
    /// Such as 512MiB [default: 64MiB]
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// A share of one GPU, such as 0.5, or a whole number of them
    #[arg(long, allow_negative_numbers = true)]
    gpus: Option<String>,
    /// It expires this long after it is created
    #[arg(long, value_name = "DURATION")]
    max_age: Option<String>,
    /// Serve HTTP for this name from the port in $BERTH_PORT_HTTP. May be repeated
    #[arg(long)]
    hostname: Vec<String>,
    /// It expires this long after its last traffic, exec or touch
    #[arg(long, value_name = "DURATION")]
    idle_timeout: Option<String>,
    /// What expiry does to it [default: stop]
    #[arg(long, value_name = "stop|delete")]
    on_expiry: Option<String>,
    #[command(flatten)]
    wait: WaitFlags,
    /// The program and its arguments. No shell sees them
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<String>,
}

pub(crate) async fn run(command: Command, global: &Global) -> Result<(), Failure> {
    let workload = match command {
        Command::Create(args) => return create(*args, global).await,
        Command::Extend { name, by } => global.client()?.extend(&global.resolve(name)?, by).await?,
        Command::Touch { name } => global.client()?.touch(&global.resolve(name)?).await?,
    };
    if global.json {
        return output::json(&workload);
    }
    let life = phrases::life(&workload).unwrap_or_else(|| "it does not expire".to_owned());
    output::print(format_args!("{}: {life}", short_name(&workload.namespace, &workload.name)))
}

async fn create(args: CreateArgs, global: &Global) -> Result<(), Failure> {
    let (new, wait) = (args.request()?, &args.wait);
    let namespace = global.usual_namespace();
    let mut client = global.client()?;
    let first_wait =
        if wait.detach { Duration::ZERO } else { POLL.min(wait.timeout.unwrap_or(POLL)) };
    let mut sandbox = client.create_sandbox(&namespace, &new, first_wait).await?;
    if !sandbox.ready && !wait.detach {
        let (name, id) = (sandbox.workload.name, sandbox.orchestration_id);
        follow(&mut client, id.as_slice(), wait).await?;
        let mut now = rollout::look(&mut client, namespace.as_str(), &[&*name].into()).await?;
        let gone = || Failure::failed("superseded", format!("{name} was deleted")).after_commit();
        sandbox = Sandbox::new(now.remove(&name).ok_or_else(gone)?, id);
    }
    if global.json {
        return output::json(&sandbox);
    }
    let Sandbox { workload, urls, .. } = &sandbox;
    output::print(phrases::summary(workload))?;
    urls.iter().try_for_each(|url| output::print(output::printable(url)))
}

impl CreateArgs {
    /// Builds the request, and checks it as a file is checked, before anything is sent.
    fn request(&self) -> Result<NewSandbox, Failure> {
        let flags = [
            ("cpu", &self.cpu),
            ("memory", &self.memory),
            ("gpus", &self.gpus),
            ("max_age", &self.max_age),
            ("idle_timeout", &self.idle_timeout),
            ("on_expiry", &self.on_expiry),
        ];
        let given = flags.into_iter().filter_map(|(key, text)| Some((key, json!(text.as_ref()?))));
        let keys = given.chain([("command", json!(self.command))]);
        let served = [
            ("ports", json!({ "http": { "hostnames": self.hostname } })),
            ("health", json!({ "tcp": true, "port": "http", "interval": "1s" })),
        ];
        let keys = keys.chain(served.into_iter().filter(|_| !self.hostname.is_empty()));
        let keys: Map<_, _> = keys.map(|(key, value)| (key.to_owned(), value)).collect();
        let name = self.name.clone().unwrap_or_else(|| "sandbox".parse().expect("it is valid"));
        to_spec(name, &keys.clone().into()).map_err(Failure::usage)?;
        Ok(NewSandbox { name: self.name.clone(), keys })
    }
}
