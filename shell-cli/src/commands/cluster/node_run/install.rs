//! `berth node install`: from a bare machine to a node that is ready. It founds or joins before it writes
//! the configuration, so a mistake leaves no service behind, and the file has no token.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use berth_api::client::{Client, ClientConfig, write_private};
use berth_api::join_tokens::JoinTerms;
use berth_host::systemd;
use berth_net::node::{self, ADMIN_FILE, Enrolment, Options, ROOT_KEY_FILE};
use clap::{ArgMatches, FromArgMatches};
use serde_json::json;
use toml::{Table, Value};

use super::settings::{NodeFlags, NodeRole};
use super::values::parse_token;
use super::{USUAL_FILE, failure, file};
use crate::contexts::USUAL_NODE_DIR;
use crate::failure::Failure;
use crate::global::Global;
use crate::output;

const UNIT: &str = include_str!("../../../../../packaging/berth.service");
const UNIT_FILE: &str = "/etc/systemd/system/berth.service";
/// Where the archive has its unit, and the program that the unit names.
const SHIPPED_UNIT_FILE: &str = "/usr/local/lib/systemd/system/berth.service";
const SHIPPED_PROGRAM: &str = "/usr/local/bin/berth";
const USUAL_PORT: u16 = 7400;
/// An address that RFC 5737 keeps from use, and to which only the default route leads.
const ELSEWHERE: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 1);
const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(100);
/// With these, three servers outlast the loss of one.
const JOIN_TOKENS: usize = 2;
/// The keys that say how to become a member, which a member has no use for.
const ONLY_ONCE: [&str; 4] = ["init", "join", "lease", "overlay"];

/// The flags of a node, both parsed and as the keys of its file.
pub(crate) struct Args {
    flags: NodeFlags,
    keys: Table,
}

pub(crate) async fn run(Args { flags, mut keys }: Args, global: &Global) -> Result<(), Failure> {
    if !rustix::process::geteuid().is_root() || !systemd::is_booted() {
        return Err(Failure::usage(
            "this takes root and systemd: without them, use `berth node run`",
        ));
    }
    let dir = std::path::absolute(flags.dir.as_deref().unwrap_or(USUAL_NODE_DIR.as_ref()));
    let dir = dir.map_err(|error| Failure::usage(format!("--dir: {error}")))?;
    keys.insert("dir".into(), dir.to_string_lossy().as_ref().into());
    let earlier = file::read(Path::new(USUAL_FILE)).ok().and_then(|it| it.dir);
    if Path::new(USUAL_FILE).exists() && earlier.iter().chain([&dir]).any(|it| node::is_member(it))
    {
        let how = format!("edit {USUAL_FILE}, and run `systemctl restart berth`");
        return Err(Failure::usage(format!("this machine is a node already: to change it, {how}")));
    }
    complete(&mut keys, &flags).map_err(Failure::usage)?;
    let written = file::parse(&keys.to_string()).map_err(|(_, cause)| Failure::usage(cause))?;
    let options =
        NodeFlags { dir: None, ..flags }.over(written).into_options().map_err(Failure::usage)?;
    node::enrol(&options).await.map_err(failure)?;
    start_service(&keys)?;
    let founds = matches!(options.enrolment, Some(Enrolment::Init(..)));
    let began = Instant::now();
    while !node::has_been_ready(&dir) {
        if began.elapsed() > PATIENCE || systemctl(&["is-failed", "berth"]).is_ok() {
            let message = "the node is installed, and is not ready: `journalctl -u berth` says why";
            let failure = Failure::failed("not_ready", message);
            let rest = "Once it is ready, run `berth overlay on` and `berth token create`, and move \
                        root.key off this machine.";
            return Err(if founds { failure.advise(rest) } else { failure });
        }
        tokio::time::sleep(POLL).await;
    }
    let tokens = if founds { open_cluster(&dir).await? } else { Vec::new() };
    let answer = json!({ "name": options.name, "file": USUAL_FILE, "join_tokens": tokens });
    global.show(&answer, |_| describe(&options, &tokens))
}

/// Adds what a machine can tell by itself.
fn complete(keys: &mut Table, flags: &NodeFlags) -> Result<(), String> {
    if flags.name.is_none() {
        let host = rustix::system::uname().nodename().to_string_lossy().to_lowercase();
        keys.insert("name".into(), host.split('.').next().unwrap_or_default().into());
    }
    if flags.listen.is_none() {
        let token = flags.join.as_deref().map(parse_token).transpose()?;
        let server = token.and_then(|token| token.servers.first().copied());
        let own = own_ip(server.unwrap_or((ELSEWHERE, USUAL_PORT).into()));
        let own = own.ok_or("cannot tell this machine's address: give --listen IP:PORT")?;
        keys.insert("listen".into(), SocketAddr::new(own, USUAL_PORT).to_string().into());
    }
    let is_ingress = flags.role.is_empty() || flags.role.contains(&NodeRole::Ingress);
    for (key, port) in [("ingress-http", 80), ("ingress-https", 443)] {
        let address = SocketAddr::from((Ipv4Addr::UNSPECIFIED, port));
        match TcpListener::bind(address) {
            _ if !is_ingress || keys.contains_key(key) => {}
            Ok(_) => _ = keys.insert(key.into(), address.to_string().into()),
            Err(_) => output::warn(&format!("port {port} is taken, so the node has no --{key}")),
        }
    }
    Ok(())
}

/// The address from which this machine would reach another. Nothing is sent.
fn own_ip(to: SocketAddr) -> Option<IpAddr> {
    let socket = UdpSocket::bind(if to.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    Some(socket.connect(to).and_then(|()| socket.local_addr()).ok()?.ip())
}

fn start_service(keys: &Table) -> anyhow::Result<()> {
    let file = Path::new(USUAL_FILE);
    if file.exists() {
        let old = file.with_extension("toml.before");
        std::fs::rename(file, &old).with_context(|| format!("cannot move {USUAL_FILE} aside"))?;
        output::note(format_args!("The earlier {USUAL_FILE} is now {}.", old.display()));
    }
    let text = format!("# The keys are the flags of `berth node run`.\n{keys}");
    write_private(file, text.as_bytes()).with_context(|| format!("cannot write {USUAL_FILE}"))?;
    // The archive's own unit is left in force, so that an upgrade brings the next.
    let program = std::env::current_exe()?;
    if program != Path::new(SHIPPED_PROGRAM) || !Path::new(SHIPPED_UNIT_FILE).exists() {
        let quoted = format!("{:?}", program.to_string_lossy().replace('%', "%%"));
        let unit = UNIT.replace(SHIPPED_PROGRAM, &quoted);
        std::fs::write(UNIT_FILE, unit).with_context(|| format!("cannot write {UNIT_FILE}"))?;
    }
    systemctl(&["daemon-reload"])?;
    systemctl(&["enable", "--now", "berth"])
}

fn systemctl(words: &[&str]) -> anyhow::Result<()> {
    let ended = Command::new("systemctl").args(words).output().context("cannot run systemctl")?;
    ensure!(
        ended.status.success(),
        "systemctl {}: {}",
        words[0],
        String::from_utf8_lossy(&ended.stderr).trim()
    );
    Ok(())
}

/// Turns the overlay on, and returns tokens for the next machines.
async fn open_cluster(dir: &Path) -> Result<Vec<String>, Failure> {
    let mut client = Client::new(ClientConfig::load(&dir.join(ADMIN_FILE))?, None)?;
    client.set_overlay(true).await?;
    let mut tokens = Vec::new();
    while tokens.len() < JOIN_TOKENS {
        tokens.push(client.create_join_token(&JoinTerms::default()).await?.token);
    }
    Ok(tokens)
}

fn describe(options: &Options, tokens: &[String]) -> String {
    let name = options.name.as_ref().map(ToString::to_string).unwrap_or_default();
    let mut text = format!("{name} is ready. Its options are in {USUAL_FILE}.");
    if !tokens.is_empty() {
        let [admin, root] = [ADMIN_FILE, ROOT_KEY_FILE].map(|file| options.dir.join(file));
        text += &format!(
            "\nMove {} off this machine: no backup opens without it.\nFrom any machine, reach the \
             cluster with a copy of {}.\nWithin 24 hours, run one of these on each further machine:",
            root.display(),
            admin.display()
        );
    }
    text.extend(tokens.iter().map(|token| format!("\n  sudo berth node install --join {token}")));
    text
}

impl clap::Args for Args {
    fn augment_args(command: clap::Command) -> clap::Command {
        let usual = |text: &'static str| move |arg: clap::Arg| arg.help(text);
        NodeFlags::augment_args(command)
            .mut_arg("dir", usual("Where the node keeps its state [default: /var/lib/berth]"))
            .mut_arg("name", usual("The node's name in the cluster [default: the host's]"))
            .mut_arg("listen", usual("UDP for other nodes and TCP for the API [default: this machine's IP, and 7400]"))
            .mut_arg("ingress_http", usual("Serve hostnames over HTTP here [default: 0.0.0.0:80]"))
            .mut_arg("ingress_https", usual("The same over TLS [default: 0.0.0.0:443]"))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Args {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let (all, mut keys) =
            (<NodeFlags as clap::Args>::augment_args(clap::Command::new("")), Table::new());
        for flag in all.get_arguments() {
            let (id, key) = (flag.get_id().as_str(), flag.get_long().unwrap_or_default());
            let is_given = matches
                .value_source(id)
                .is_some_and(|it| it != clap::parser::ValueSource::DefaultValue);
            if !is_given || ONLY_ONCE.contains(&key) {
                continue;
            }
            let is_path = flag.get_value_parser().type_id()
                == clap::value_parser!(std::path::PathBuf).type_id();
            let text = |raw: &std::ffi::OsStr| {
                let whole = std::path::absolute(raw).ok().filter(|_| is_path);
                Value::from(
                    whole.as_deref().map_or(raw, Path::as_os_str).to_string_lossy().as_ref(),
                )
            };
            let mut values = Vec::from_iter(matches.get_raw(id).into_iter().flatten().map(text));
            let is_list = matches!(flag.get_action(), clap::ArgAction::Append);
            keys.extend(
                if is_list { Some(values.into()) } else { values.pop() }
                    .map(|it| (key.to_owned(), it)),
            );
        }
        Ok(Self { flags: NodeFlags::from_arg_matches(matches)?, keys })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

#[test]
fn the_file_has_each_flag_that_was_given_and_no_token() {
    let line = "install --join secret --role worker,ingress --label a=b --cpu 500m --no-gpus --watchdog dog \
        --pool name=fast,size=1GiB --listen 10.0.0.2:7400";
    let command = <Args as clap::Args>::augment_args(clap::Command::new("install"));
    let Args { flags, keys } =
        Args::from_arg_matches(&command.get_matches_from(line.split_whitespace())).unwrap();
    let read = file::parse(&keys.to_string()).unwrap();
    assert!(read.join.is_none() && read.role == flags.role && read.no_gpus);
    assert_eq!(
        (read.label, read.cpu, read.pool, read.listen),
        (flags.label, flags.cpu, flags.pool, flags.listen)
    );
    assert!(read.watchdog.is_some_and(|path| path.is_absolute()));
}
