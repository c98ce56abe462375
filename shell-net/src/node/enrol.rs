//! Turns a directory and options into a member that is ready to run, by founding a cluster, joining
//! one or resuming. The ports are bound first, so that a node that cannot run does not become a
//! member.

use std::net::{SocketAddr, TcpListener, UdpSocket};

use anyhow::{Context, anyhow, ensure};
use berth_api::client::ClientConfig;
use berth_base::clock;
use berth_base::identity::{
    Authority, Boxes, Identity, JoinToken, OwnKeys, RootKey, hash_token, new_secret, request_for,
};
use berth_core::consensus::{Stored, Write};
use berth_core::format::Level;
use berth_core::model::{
    Directory, FOUNDER, Name, NodeId, NodeName, Overlay, Peer, Profile, Roles, Settings,
};
use berth_core::rules::membership;
use berth_core::rules::membership::{Founding, Newcomer};
use berth_core::state::{Keyring, Mode, State};

use super::data_dir::{
    ADMIN_FILE, Addresses, DataDir, MemberFile, ROOT_KEY_FILE, STORE_FILE, check_unused,
    cluster_of, is_member, with_remedy,
};
use super::{BadOptions, Enrolment, Options, machine, rejoin};
use crate::join::{self, Admission, Application};
use crate::store::{Damaged, Store};

pub(super) struct Enrolled {
    pub dir: DataDir,
    pub member: MemberFile,
    pub keys: OwnKeys,
    pub identity: Identity,
    pub profile: Profile,
    pub directory: Directory,
    pub udp: UdpSocket,
    /// Only a server has these two, and a witness has only the store.
    pub tcp: Option<TcpListener>,
    pub store: Option<(Store, Stored)>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct StoreLost(String);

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
        check_unused(&options.dir, &[])?;
        options.enrolment()?;
        options.new_node()?;
        options.addresses(None)?;
    }
    let dir = DataDir::lock(&options.dir)?;
    let known = dir.membership()?;
    dir.bind_to_machine(known.is_some())?;
    let roles = match &known {
        Some(member) => {
            options.check_against(member).map_err(|error| BadOptions(error.to_string()))?;
            member.roles
        }
        None => options.new_node()?.1,
    };
    let addresses = options.addresses(known.as_ref().map(|member| member.addresses))?;
    let profile = machine::profile(options, roles, addresses.advertise)?;
    let mode = known.as_ref().map(|member| member.mode).or(options.mode);
    let (udp, tcp) = bind(addresses.listen, roles.server && mode != Some(Mode::Witness))?;
    let member = match known {
        Some(member) => rejoin::resume(&dir, member, addresses, &profile, options).await?,
        None => {
            let enrolment = options.enrolment()?;
            let founds = matches!(enrolment, Enrolment::Init(..));
            ensure!(
                !(founds && berth_host::prepare::has_used_pool(&dir.path)),
                "{} has the volumes of an earlier cluster, so `init` founds none here: restore a \
                 backup into it, join with a token, or move `pools` away",
                dir.path.display()
            );
            let outputs: &[_] = if founds { &[ADMIN_FILE, ROOT_KEY_FILE] } else { &[] };
            let applicant = Applicant::new(&dir, options, profile.clone(), outputs)?;
            match enrolment {
                Enrolment::Init(settings, overlay) => applicant.found(*settings, *overlay)?,
                Enrolment::Join(token) => applicant.join(token).await?,
            }
        }
    };
    let keys = dir.keys()?;
    let directory = directory_of(&dir, &member)?;
    let identity = identity(&dir, &member, &keys, &directory).map_err(with_remedy)?;
    // A directory that has lost its `servers.toml` knows no floor.
    if directory.floor > 0 {
        profile.release.check(directory.floor)?;
    }
    let store = roles.server.then(|| open_or_await_store(&dir, &member, &directory)).transpose()?;
    dir.mend_ca(&member, &directory)?;
    Ok(Enrolled { dir, member, keys, identity, profile, directory, udp, tcp, store })
}

/// Other nodes go by the certificate, and the node itself by its file, so the two must agree.
fn identity(
    dir: &DataDir,
    member: &MemberFile,
    keys: &OwnKeys,
    directory: &Directory,
) -> anyhow::Result<Identity> {
    let files = format!("member.toml and node.key in {}", dir.path.display());
    let identity = Identity::new(keys.tls.clone(), &member.certificate, member.lineage(directory));
    let identity = identity.with_context(|| format!("{files} do not agree"))?;
    ensure!(
        identity.peer() == Some(Peer { id: member.id, is_server: member.roles.server }),
        "{} is damaged: its id or its roles are not those of its certificate",
        dir.path.join("member.toml").display()
    );
    Ok(identity)
}

fn bind(listen: SocketAddr, serves: bool) -> anyhow::Result<(UdpSocket, Option<TcpListener>)> {
    let udp =
        UdpSocket::bind(listen).with_context(|| format!("cannot listen on {listen} (UDP)"))?;
    let tcp = serves.then(|| TcpListener::bind(listen)).transpose();
    Ok((udp, tcp.with_context(|| format!("cannot listen on {listen} (TCP)"))?))
}

/// Opens a server's store, and fails without one: a server that forgot its votes and its log could
/// undo what the cluster has acknowledged.
pub(super) fn open_store(dir: &DataDir, member: &MemberFile) -> anyhow::Result<(Store, Stored)> {
    let (path, name) = (dir.path.join(STORE_FILE), &member.name);
    let lost = |how: String| {
        let path = path.display();
        StoreLost(format!("{path} is {how}, and server {name} cannot safely start without it"))
            .into()
    };
    if !dir.has(STORE_FILE)? {
        return Err(lost("missing".to_owned()));
    }
    Store::open(&path).map_err(|error| match error.downcast_ref::<Damaged>() {
        Some(damage) => lost(format!("damaged ({damage})")),
        None => error,
    })
}

/// A server that has lost its store starts without, if others can give it a new one.
fn open_or_await_store(
    dir: &DataDir,
    member: &MemberFile,
    directory: &Directory,
) -> anyhow::Result<(Store, Stored)> {
    let lost = match open_store(dir, member) {
        Err(error) => error.downcast::<StoreLost>()?,
        opened => return opened,
    };
    let restore = "restore a backup into this directory with `berth snapshot restore`";
    ensure!(directory.servers.keys().any(|&server| server != member.id), "{lost}: {restore}");
    ensure!(
        Level::at_most(directory.floor) > Level::One,
        "{lost}: run `berth node remove {}`, and start it again with a new join token",
        member.name
    );
    tracing::warn!(
        "{lost}. It waits for a new one from the other servers. If they have no majority without it, \
         run `berth snapshot recover` on one of them, or {restore}"
    );
    Ok(Store::lost(&dir.path.join(STORE_FILE)))
}

/// A server's own store tells it where the others are, once it runs.
fn directory_of(dir: &DataDir, member: &MemberFile) -> anyhow::Result<Directory> {
    dir.directory().or_else(|error| match member.roles.server {
        true => {
            tracing::warn!("{error:#}: it will be written again");
            let servers = [(member.id, member.addresses.advertise)].into();
            Ok(Directory { servers, ..Directory::default() })
        }
        false => Err(anyhow!("{error:#}: start the node again with --join and a new token")),
    })
}

/// Checks that the store is of this member's cluster. A server that has only just joined has no
/// state to check yet.
pub(super) fn check_state(dir: &DataDir, member: &MemberFile, state: &State) -> anyhow::Result<()> {
    ensure!(
        state.version().0 == 0 || cluster_of(state.first_root_key()) == member.cluster,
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
        root_key: state.first_root_key(),
        directory: membership::directory(state),
    })
}

pub(super) fn save_admin(
    dir: &DataDir,
    admission: &Admission,
    token: String,
) -> anyhow::Result<()> {
    let servers = admission.directory.serving().map(|(_, address)| address).collect();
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
        Self::of(dir, (name, roles, options.mode.unwrap_or_default()), addresses, profile, outputs)
    }

    pub fn of(
        dir: &'a DataDir,
        (name, roles, mode): (NodeName, Roles, Mode),
        addresses: Addresses,
        profile: Profile,
        outputs: &[&str],
    ) -> anyhow::Result<Self> {
        let keys = dir.begin_enrolment(outputs)?;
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
        let (root, token) = (RootKey::generate(), new_secret());
        let authority = Authority::generate()?.signing_with(root.backup_signer());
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

    pub async fn join(self, token: &JoinToken) -> anyhow::Result<MemberFile> {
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
