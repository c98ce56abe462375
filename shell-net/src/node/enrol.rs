//! Turns a directory and options into a member that is ready to run, by founding a cluster, joining
//! one or resuming. The ports are bound first, so that a node that cannot run does not become a
//! member.

use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::time::Duration;

use anyhow::{Context, ensure};
use berth_api::client::ClientConfig;
use berth_base::clock;
use berth_base::identity::{
    Authority, Boxes, JoinToken, OwnKeys, RootKey, fingerprint, hash_token, new_secret,
    request_for, validity_of,
};
use berth_core::consensus::{Stored, Write};
use berth_core::model::{Directory, FOUNDER, Name, NodeId, Overlay, Profile, Roles, Settings};
use berth_core::rules::membership;
use berth_core::rules::membership::{Founding, Newcomer};
use berth_core::state::{Keyring, State};

use super::data_dir::{
    ADMIN_FILE, Addresses, DataDir, MemberFile, ROOT_KEY_FILE, STORE_FILE, cluster_of, is_member,
};
use super::{BadOptions, Enrolment, Options, machine};
use crate::join::{self, Admission, Application};
use crate::store::Store;

pub(super) struct Enrolled {
    pub dir: DataDir,
    pub member: MemberFile,
    pub keys: OwnKeys,
    pub profile: Profile,
    pub directory: Directory,
    pub udp: UdpSocket,
    /// Only a server has a TCP listener and a store.
    pub tcp: Option<TcpListener>,
    pub store: Option<(Store, Stored)>,
}

/// A node that has made its keys, and is not yet a member.
pub(super) struct Applicant<'a> {
    dir: &'a DataDir,
    addresses: Addresses,
    keys: OwnKeys,
    pub node: Newcomer,
}

pub(super) async fn enrol(options: &Options) -> anyhow::Result<Enrolled> {
    if !is_member(&options.dir) {
        // A mistyped command should not leave a directory behind.
        options.enrolment()?;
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
    let (udp, tcp) = bind(addresses.listen, roles)?;
    let member = match known {
        Some(member) => resume(&dir, member, addresses, &profile, options).await?,
        None => {
            let enrolment = options.enrolment()?;
            let founds = matches!(enrolment, Enrolment::Init(..));
            let outputs: &[_] = if founds { &[ADMIN_FILE, ROOT_KEY_FILE] } else { &[] };
            let applicant = Applicant::new(&dir, options, profile.clone(), outputs)?;
            match enrolment {
                Enrolment::Init(settings, overlay) => applicant.found(*settings, *overlay)?,
                Enrolment::Join(token) => applicant.join(token).await?,
            }
        }
    };
    let (directory, keys) = (dir.directory()?, OwnKeys::of(&dir.path)?);
    profile.release.check(directory.floor)?;
    let store = roles.server.then(|| open_store(&dir, &member)).transpose()?;
    Ok(Enrolled { dir, member, keys, profile, directory, udp, tcp, store })
}

fn bind(listen: SocketAddr, roles: Roles) -> anyhow::Result<(UdpSocket, Option<TcpListener>)> {
    let udp =
        UdpSocket::bind(listen).with_context(|| format!("cannot listen on {listen} (UDP)"))?;
    let tcp = roles.server.then(|| TcpListener::bind(listen)).transpose();
    Ok((udp, tcp.with_context(|| format!("cannot listen on {listen} (TCP)"))?))
}

async fn resume(
    dir: &DataDir,
    mut member: MemberFile,
    addresses: Addresses,
    profile: &Profile,
    options: &Options,
) -> anyhow::Result<MemberFile> {
    if let Some(Enrolment::Join(token)) = &options.enrolment {
        ensure!(
            token.ca_fingerprint == fingerprint(&member.ca)?,
            "{} is the directory of another cluster than the join token's: use an empty directory",
            dir.path.display()
        );
        if member.token != Some(token.id())
            && let Err(error) = rejoin(dir, &mut member, token, profile).await
        {
            tracing::warn!("resuming without the join token: {error:#}");
        }
    }
    // A server signs its own certificate, so only another node's can have expired for good.
    ensure!(
        member.roles.server || clock::now().wall < validity_of(&member.certificate)?.until,
        "the certificate of {} has expired: run it again with --join and a new token",
        member.name
    );
    if std::mem::replace(&mut member.addresses, addresses) != addresses {
        dir.save_membership(&member)?;
    }
    Ok(member)
}

/// Gets a new certificate, and the servers' addresses. Each server is asked only once, because a
/// lease may be running out.
async fn rejoin(
    dir: &DataDir,
    member: &mut MemberFile,
    token: &JoinToken,
    profile: &Profile,
) -> anyhow::Result<()> {
    let own = OwnKeys::of(&dir.path)?;
    let MemberFile { id, name, roles, mode, .. } = member.clone();
    let node = Newcomer { name, roles, mode, keys: own.public()?, profile: profile.clone() };
    let application = Application { node, returning: Some(id), request: request_for(&own.tls)? };
    let admission = join::apply(token, &application, Duration::ZERO).await?;
    (member.certificate, member.token) = (admission.certificate, Some(token.id()));
    dir.save_directory(&admission.directory)?;
    dir.save_membership(member)?;
    tracing::info!("rejoined the cluster");
    Ok(())
}

/// Opens a server's store, and refuses to start without one: a server that forgot its votes and its
/// log could undo what the cluster has acknowledged.
pub(super) fn open_store(dir: &DataDir, member: &MemberFile) -> anyhow::Result<(Store, Stored)> {
    let (path, name) = (dir.path.join(STORE_FILE), &member.name);
    ensure!(
        dir.has(STORE_FILE)?,
        "{} is missing, and server {name} cannot safely start without it: run `berth node remove \
 {name}`, and join again with an empty directory",
        path.display()
    );
    Store::open(&path)
}

/// Checks that the store is of this member's cluster. A server that has only just joined has no
/// state to check yet.
pub(super) fn check_state(dir: &DataDir, member: &MemberFile, state: &State) -> anyhow::Result<()> {
    ensure!(
        state.version().0 == 0 || cluster_of(state.root_key()) == member.cluster,
        "{} is the store of another cluster than {}'s",
        dir.path.join(STORE_FILE).display(),
        member.name
    );
    Ok(())
}

/// Signs the certificate of a cluster's only server, which has nobody else to ask.
pub(super) fn admit_self(
    authority: &Authority,
    state: &State,
    id: NodeId,
) -> anyhow::Result<Admission> {
    let what =
        membership::certification(state, id, clock::now().wall).context("it is not a member")?;
    let (certificate, ca) = (authority.certify(&what)?, authority.certificate.clone());
    Ok(Admission {
        id,
        certificate,
        ca,
        root_key: state.root_key(),
        directory: membership::directory(state),
    })
}

pub(super) fn save_admin(
    dir: &DataDir,
    admission: &Admission,
    token: String,
) -> anyhow::Result<()> {
    let servers = admission.directory.servers.values().copied().collect();
    let config = ClientConfig { servers, ca: admission.ca.clone(), token, namespace: None };
    config.save(&dir.path.join(ADMIN_FILE))
}

impl<'a> Applicant<'a> {
    /// Makes the node's keys. `outputs` are as for [`DataDir::begin_enrolment`].
    pub fn new(
        dir: &'a DataDir,
        options: &Options,
        profile: Profile,
        outputs: &[&str],
    ) -> anyhow::Result<Self> {
        let ((name, roles), addresses) = (options.new_node()?, options.addresses(None)?);
        let (keys, mode) = (dir.begin_enrolment(outputs)?, options.mode.unwrap_or_default());
        let node = Newcomer { name, roles, mode, keys: keys.public()?, profile };
        Ok(Self { dir, addresses, keys, node })
    }

    /// Makes the node the first server of a cluster, whose admin has `token`.
    pub fn lead(
        self,
        write: &Write,
        admission: Admission,
        token: String,
    ) -> anyhow::Result<MemberFile> {
        Store::open(&self.dir.path.join(STORE_FILE))?.0.write(write)?;
        save_admin(self.dir, &admission, token)?;
        self.finish(admission, None)
    }

    fn found(self, settings: Settings, overlay: Overlay) -> anyhow::Result<MemberFile> {
        let (root, authority, token) = (RootKey::generate(), Authority::generate()?, new_secret());
        let keyring = Keyring::found(
            &mut Boxes,
            authority.pack(),
            self.node.keys.sealing,
            root.recovery_key(),
        );
        let founding = Founding {
            founder: self.node.clone(),
            settings,
            overlay,
            keyring,
            root_key: root.verifying_key(),
            admin_token: hash_token(&token),
            wall: clock::now().wall,
        };
        let state =
            membership::found(founding).map_err(|refusal| BadOptions(refusal.to_string()))?;
        let dir = self.dir;
        dir.save(ROOT_KEY_FILE, &root)?;
        let member = self.lead(
            &Write::starting_from(&state),
            admit_self(&authority, &state, FOUNDER)?,
            token,
        )?;
        let [admin, root] = [ADMIN_FILE, ROOT_KEY_FILE].map(|file| dir.path.join(file));
        tracing::info!("founded a cluster: reach it with --config {}", admin.display());
        tracing::info!("move {} off this machine: no snapshot opens without it", root.display());
        Ok(member)
    }

    async fn join(self, token: &JoinToken) -> anyhow::Result<MemberFile> {
        let request = request_for(&self.keys.tls)?;
        let application = Application { node: self.node.clone(), returning: None, request };
        let admission = join::apply(token, &application, join::PATIENCE).await?;
        if self.node.roles.server {
            Store::open(&self.dir.path.join(STORE_FILE))?;
        }
        self.finish(admission, Some(token.id())).inspect(|_| tracing::info!("joined the cluster"))
    }

    fn finish(self, admission: Admission, token: Option<Name>) -> anyhow::Result<MemberFile> {
        let Self { dir, addresses, keys, node: Newcomer { name, roles, mode, .. } } = self;
        let Admission { id, certificate, ca, root_key, directory } = admission;
        let cluster = cluster_of(root_key);
        let member =
            MemberFile { id, name, roles, addresses, mode, certificate, ca, cluster, token };
        dir.finish_enrolment(&member, &keys, &directory)?;
        Ok(member)
    }
}
