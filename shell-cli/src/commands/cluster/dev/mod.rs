//! `berth dev`: a cluster of real node processes on loopback. However it ends, short of SIGKILL, it
//! stops every node, keeper and workload that it started.

mod guide;
mod home;
mod nodes;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::anyhow;
use berth_api::client::{Client, ClientConfig, ClientError, dev_config_path};
use berth_api::cluster::NewSettings;
use berth_api::instances::Instance;
use berth_api::status::workload::Workload;
use berth_api::status::{Status, StatusQuery};
use berth_core::model::{LOCAL_AUTHORITY, Settings};
use berth_net::node::{ADMIN_FILE, is_member};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::failure::Failure;
use crate::global::Global;
use crate::signals::stop_signal;
use crate::ui::Dashboard;
use crate::workload_file::{Loaded, WorkloadReader};
use guide::Guide;
use home::DevHome;
use nodes::{DevNode, NodeExit, StartMode};

const DEFAULT_NODES: u8 = 3;
const MAX_NODES: u8 = 32;
const START_TIMEOUT: Duration = Duration::from_secs(60);
/// After this long, workloads are shown as they are, running or not.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(10);
const LONG_POLL: Duration = Duration::from_secs(30);
const BRIEF_PAUSE: Duration = Duration::from_millis(5);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Workload files or Compose files to apply
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    reader: WorkloadReader,
    /// How many nodes to start [default: 3, or as many as DIR has]
    #[arg(long, value_parser = clap::value_parser!(u8).range(1..=i64::from(MAX_NODES)))]
    nodes: Option<u8>,
    /// Keep the cluster here, and resume it next time [default: a temporary directory]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// The dashboard's port on 127.0.0.1 [default: a free one]
    #[arg(long, value_name = "PORT")]
    ui_port: Option<u16>,
    /// Where n1 serves hostnames over HTTP, on 127.0.0.1 [default: a free port]
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    http_port: Option<u16>,
    /// The same over HTTPS [default: a free port]
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    https_port: Option<u16>,
    /// Print the dashboard's address, but do not open a browser
    #[arg(long)]
    no_open: bool,
}

struct Dev {
    home: DevHome,
    guide: Guide,
    nodes: Vec<DevNode>,
    children: JoinSet<NodeExit>,
}

pub(crate) async fn run(args: Args, global: &Global) -> Result<(), Failure> {
    let mut files = Vec::new();
    for loaded in args.reader.read_all(&args.files, global)? {
        files.push(loaded.build().await?);
    }
    let stop = stop_signal()?;
    let dashboard = Dashboard::listen(args.ui_port, !args.no_open).await?;
    let home = DevHome::open(args.dir.as_deref())?;
    let mut nodes = plan(&home.path, args.nodes)?;
    let mut ports = [args.http_port, args.https_port];
    let mut taken = Vec::from_iter(ports.into_iter().flatten());
    nodes
        .iter_mut()
        .try_for_each(|node| node.serve_hostnames(std::mem::take(&mut ports), &mut taken))?;
    let mut dev = Dev { home, guide: Guide::new(global.json)?, nodes, children: JoinSet::new() };
    let result = tokio::select! {
        result = dev.live(files, dashboard, global) => result,
        () = stop => Ok(()),
    };
    let stopped = nodes::stop(&dev.nodes, dev.children).await;
    result?;
    stopped?;
    dev.guide.say("Stopped the nodes and their workloads.");
    Ok(())
}

fn plan(home: &Path, wanted: Option<u8>) -> Result<Vec<DevNode>, Failure> {
    let mut nodes: Vec<_> = (1..=MAX_NODES).map(|number| DevNode::new(home, number)).collect();
    if let Some((node, pid)) = nodes.iter().find_map(|node| Some((node, node.pid()?))) {
        let dir = node.dir.display();
        return Err(anyhow!("a node is already running in {dir}, as process {pid}").into());
    }
    let members = nodes.iter().rposition(|node| is_member(&node.dir)).map(|last| last + 1);
    let count = wanted.map(usize::from).or(members).unwrap_or(DEFAULT_NODES.into());
    if let Some(members) = members.filter(|&members| members > count) {
        let home = home.display();
        return Err(Failure::usage(format!("{home} holds {members} nodes, more than --nodes")));
    }
    if members.is_some() && !is_member(&nodes[0].dir) {
        return Err(anyhow!("{} has lost n1: use an empty directory", home.display()).into());
    }
    nodes.truncate(count);
    Ok(nodes)
}

impl Dev {
    /// Starts the cluster, and then tells what happens in it. It returns only with a failure.
    async fn live(
        &mut self,
        files: Vec<Loaded>,
        dashboard: Dashboard,
        global: &Global,
    ) -> Result<(), Failure> {
        let late = |_| Failure::no_answer(format!("the nodes were not ready in {START_TIMEOUT:?}"));
        let (mut client, config) =
            tokio::time::timeout(START_TIMEOUT, self.start()).await.map_err(late)??;
        config.save(&self.home.config_path())?;
        let published = self.home.publish(&config);
        if let Err(error) = &published {
            self.guide.say(&format!("Commands will need --config to find this cluster: {error:#}"));
        }
        if published.is_err() || global.config_path() != dev_config_path() {
            self.guide.name_config(&self.home.config_path());
        }
        match local_authority(&mut client).await {
            Ok(Some(pem)) => self.home.keep_authority(&pem)?,
            Ok(None) => {}
            Err(error) => self.guide.say(&format!("Hostnames will get no certificates: {error}")),
        }
        for loaded in files {
            let file = loaded.send_ahead(&mut client).await?;
            client.apply(&file.document, Default::default()).await?;
        }
        let mut status = status_once(&mut client, SETTLE_TIMEOUT, has_settled).await?;
        for workload in &mut status.workloads {
            *workload = crate::wait::routes::installed(&mut client, workload.clone()).await?;
            crate::describe::routes::warn(workload);
        }
        self.guide.welcome(&self.home, &self.nodes, &status, &dashboard.url());
        let dashboard = dashboard.serve(client.clone(), None);

        let exits = async {
            while let Some(Ok((node, exit))) = self.children.join_next().await {
                let (name, restart) = (&node.name, self.guide.restart(&node));
                let exit = exit.map_or_else(|error| error.to_string(), |exit| exit.to_string());
                self.guide.say(&format!("{name} ended ({exit}). To start it again:\n  {restart}"));
            }
        };
        let news = async { tokio::join!(exits, narrate(&mut client, &self.guide, status)) };
        tokio::select! {
            _ = news => Ok(()),
            failed = dashboard => failed,
        }
    }

    async fn start(&mut self) -> Result<(Client, ClientConfig), Failure> {
        let Self { nodes, children, .. } = self;
        let (members, mut newcomers): (Vec<_>, Vec<_>) =
            nodes.iter().partition(|node| is_member(&node.dir));
        for node in &members {
            children.spawn(node.start(StartMode::Resume)?);
        }
        if members.is_empty() {
            children.spawn(newcomers.remove(0).start(StartMode::Init)?);
        }
        let founded = async {
            while !is_member(&nodes[0].dir) {
                sleep(BRIEF_PAUSE).await;
            }
            anyhow::Ok(ClientConfig::load(&nodes[0].dir.join(ADMIN_FILE))?)
        };
        let mut config = unless_one_ends(children, founded).await?;
        let mut client = Client::new(config.clone(), None)?;
        for node in newcomers {
            let token = unless_one_ends(children, client.create_join_token(&Default::default()))
                .await?
                .token;
            children.spawn(node.start(StartMode::Join(token))?);
        }
        let ready = status_once(&mut client, START_TIMEOUT, |status| is_ready(status, nodes));
        let status = unless_one_ends(children, ready).await?;
        let servers = status.nodes.iter().filter(|node| node.raft_role.is_some());
        config.servers = servers.map(|node| node.address).collect();
        Ok((Client::new(config.clone(), None)?, config))
    }
}

/// Has the cluster issue its own certificates, unless it has been given another authority. Returns
/// the certificate that clients must trust.
async fn local_authority(client: &mut Client) -> Result<Option<String>, ClientError> {
    let (mut settings, began) = (client.settings(false).await?, Instant::now());
    if settings.acme_directory.is_none() {
        let acme_directory = Some(LOCAL_AUTHORITY.to_owned());
        settings =
            client.configure(&NewSettings { acme_directory, ..NewSettings::default() }).await?;
    }
    while settings.acme_directory.as_deref() == Some(LOCAL_AUTHORITY)
        && settings.local_authority.is_none()
        && began.elapsed() < SETTLE_TIMEOUT
    {
        sleep(BRIEF_PAUSE).await;
        settings = client.settings(false).await?;
    }
    Ok(settings.local_authority)
}

async fn unless_one_ends<T>(
    children: &mut JoinSet<NodeExit>,
    work: impl Future<Output = Result<T, impl Into<Failure>>>,
) -> Result<T, Failure> {
    tokio::select! {
        result = work => result.map_err(Into::into),
        Some(Ok((node, _))) = children.join_next() => {
            Err(anyhow!("{} ended while it was starting:{}", node.name, node.last_words()).into())
        }
    }
}

/// Returns the first status that passes, or the last one after `patience`.
async fn status_once(
    client: &mut Client,
    patience: Duration,
    passes: impl Fn(&Status) -> bool,
) -> Result<Status, Failure> {
    let (query, began) = (StatusQuery::default(), Instant::now());
    let mut seen = client.status(&query).await?;
    while !passes(&seen.value) && began.elapsed() < patience {
        seen = client.next_status(&query, &seen.tag, RETRY_PAUSE).await?;
    }
    Ok(seen.value)
}

/// Prints what changes, for ever.
async fn narrate(client: &mut Client, guide: &Guide, first: Status) {
    let (mut told, mut tag) = (guide::facts(&first), String::new());
    loop {
        match client.next_status(&StatusQuery::default(), &tag, LONG_POLL).await {
            Ok(seen) => {
                let facts = guide::facts(&seen.value);
                facts.difference(&told).for_each(|fact| guide.say(fact));
                (told, tag) = (facts, seen.tag);
            }
            Err(_) => sleep(RETRY_PAUSE).await,
        }
    }
}

fn is_ready(status: &Status, nodes: &[DevNode]) -> bool {
    let is_up = |node: &DevNode| {
        node.pid().is_some()
            && status.nodes.iter().any(|n| n.name == node.name && n.status == "ready")
    };
    let voters = status.nodes.iter().filter(|node| node.raft_role.as_deref() == Some("voter"));
    let largest_odd = (nodes.len() - 1) | 1;
    nodes.iter().all(is_up)
        && voters.count() >= largest_odd.min(Settings::default().max_voters.into())
}

/// Whether the workloads are up. Their pids are checked, since a resumed cluster at first still
/// believes in the processes of its last run.
fn has_settled(status: &Status) -> bool {
    let exists = |pid| Path::new(&format!("/proc/{pid}")).exists();
    let is_left_waiting = |workload: &Workload| {
        workload.orchestration.is_none() && workload.instances.iter().any(Instance::needs_operator)
    };
    let mut certificates =
        status.workloads.iter().flat_map(|it| &it.routing).flat_map(|it| &it.certificates);
    let mut instances = status.workloads.iter().flat_map(|workload| &workload.instances);
    status.workloads.iter().all(|one| one.settled || is_left_waiting(one))
        && instances.all(|instance| instance.pid.is_none_or(exists))
        && certificates.all(|it| it.status != "pending")
}
