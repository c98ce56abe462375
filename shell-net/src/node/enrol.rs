//! From a directory and options to a member that is ready to run: by founding a cluster, joining
//! one or resuming. The ports are bound first, so that a node that cannot run does not become a
//! member.

use std::net::{SocketAddr, TcpListener, UdpSocket};

use anyhow::{Context, ensure};
use berth_core::consensus::{Stored, Write};
use berth_core::membership::{Directory, FOUNDER, Founding, Profile, Roles, Settings};
use berth_core::name::NodeName;
use berth_core::node::Peer;
use rcgen::{KeyPair, PKCS_ED25519};

use super::data_dir::{
    ADMIN_FILE, Addresses, DataDir, Membership, ROOT_KEY_FILE, STORE_FILE, is_member,
};
use super::{BadOptions, Enrolment, Options, machine};
use crate::client::ClientConfig;
use crate::clock;
use crate::identity::{Authority, JoinToken, hash_token, new_secret, request_for};
use crate::join::{self, Application};
use crate::store::Store;

pub(super) struct Enrolled {
    pub dir: DataDir,
    pub member: Membership,
    pub profile: Profile,
    pub directory: Directory,
    pub udp: UdpSocket,
    /// Only a server has these two.
    pub tcp: Option<TcpListener>,
    pub store: Option<(Store, Stored)>,
}

struct Newcomer<'a> {
    dir: &'a DataDir,
    name: NodeName,
    roles: Roles,
    addresses: Addresses,
    profile: Profile,
}

pub(super) async fn enrol(options: &Options) -> anyhow::Result<Enrolled> {
    if !is_member(&options.dir) {
        // A mistyped command should not leave a directory behind.
        options.new_node()?;
        options.addresses(None)?;
    }
    let dir = DataDir::lock(&options.dir)?;
    let known = dir.membership()?;
    let roles = match &known {
        Some(member) => options.check_against(member).map(|()| member.roles)?,
        None => options.new_node()?.1,
    };
    let addresses = options.addresses(known.as_ref().map(|member| member.addresses))?;
    let profile = machine::profile(options, roles, addresses.advertise)?;
    profile.check().map_err(|refusal| BadOptions(refusal.to_string()))?;
    let (udp, tcp) = bind(addresses.listen, roles)?;

    let member = match known {
        Some(member) => resume(&dir, member, addresses, options)?,
        None => {
            let (name, roles, enrolment) = options.new_node()?;
            let newcomer = Newcomer { dir: &dir, name, roles, addresses, profile: profile.clone() };
            match enrolment {
                Enrolment::Init(settings) => newcomer.found(*settings)?,
                Enrolment::Join(token) => newcomer.join(token).await?,
            }
        }
    };
    let store = roles.server.then(|| open_store(&dir, &member)).transpose()?;
    Ok(Enrolled { directory: dir.directory()?, dir, member, profile, udp, tcp, store })
}

fn bind(listen: SocketAddr, roles: Roles) -> anyhow::Result<(UdpSocket, Option<TcpListener>)> {
    let udp =
        UdpSocket::bind(listen).with_context(|| format!("cannot listen on {listen} (UDP)"))?;
    let tcp = roles.server.then(|| TcpListener::bind(listen)).transpose();
    Ok((udp, tcp.with_context(|| format!("cannot listen on {listen} (TCP)"))?))
}

fn resume(
    dir: &DataDir,
    mut member: Membership,
    addresses: Addresses,
    options: &Options,
) -> anyhow::Result<Membership> {
    if let Some(Enrolment::Join(token)) = &options.enrolment
        && token.ca_fingerprint != member.identity.ca_fingerprint()?
    {
        tracing::warn!("the join token is another cluster's: this node stays in its own");
    }
    if member.addresses != addresses {
        member.addresses = addresses;
        if let Some(authority) = member.identity.authority() {
            let (key, peer) = (member.identity.key, Peer { id: member.id, is_server: true });
            member.identity = authority.identity(key, peer, addresses.advertise.ip())?;
        }
        dir.save_membership(&member)?;
    }
    Ok(member)
}

/// A server that forgot its votes and its log could undo what the cluster has acknowledged.
fn open_store(dir: &DataDir, member: &Membership) -> anyhow::Result<(Store, Stored)> {
    let path = dir.path.join(STORE_FILE);
    ensure!(
        dir.has(STORE_FILE)?,
        "{} is missing, and server {} cannot safely start without it: join a new node instead, \
         with an empty directory and another name",
        path.display(),
        member.name
    );
    Store::open(&path)
}

impl Newcomer<'_> {
    fn found(self, settings: Settings) -> anyhow::Result<Membership> {
        let Self { dir, name, roles, addresses, profile } = self;
        let token = new_secret();
        let (admin_token, wall) = (hash_token(&token), clock::now().wall);
        let founding = Founding { name: name.clone(), roles, profile, settings, admin_token, wall };
        let write = Write::founding(founding).map_err(|refusal| BadOptions(refusal.to_string()))?;

        let key = dir.begin_enrolment(&[ADMIN_FILE, ROOT_KEY_FILE])?;
        let (peer, address) = (Peer { id: FOUNDER, is_server: true }, addresses.advertise);
        let identity = Authority::generate()?.identity(key, peer, address.ip())?;
        Store::open(&dir.path.join(STORE_FILE))?.0.write(&write)?;
        dir.write(ROOT_KEY_FILE, &KeyPair::generate_for(&PKCS_ED25519)?.serialize_pem())?;
        let admin = dir.path.join(ADMIN_FILE);
        ClientConfig { servers: vec![address], ca: identity.ca.clone(), token }.save(&admin)?;

        let member = Membership { id: FOUNDER, name, roles, addresses, identity };
        let directory = Directory { servers: [(FOUNDER, address)].into(), ..Directory::default() };
        dir.finish_enrolment(&member, &directory)?;
        tracing::info!("founded a cluster: reach it with --config {}", admin.display());
        tracing::info!("move {} off this machine", dir.path.join(ROOT_KEY_FILE).display());
        Ok(member)
    }

    async fn join(self, token: &JoinToken) -> anyhow::Result<Membership> {
        let Self { dir, name, roles, addresses, profile } = self;
        let key = dir.begin_enrolment(&[])?;
        let application =
            Application { name: name.clone(), roles, profile, request: request_for(&key)? };
        let admission = join::apply(token, &application).await?;
        if roles.server {
            Store::open(&dir.path.join(STORE_FILE))?;
        }
        let identity = admission.grant.with_key(key);
        let member = Membership { id: admission.id, name, roles, addresses, identity };
        dir.finish_enrolment(&member, &admission.directory)?;
        tracing::info!("joined the cluster");
        Ok(member)
    }
}
