use std::collections::BTreeSet;
use std::fs;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_base::identity::{hash_token, random};
use berth_core::model::{FOUNDER, Roles, Settings};
use berth_core::wire::{Reply, Request};

use super::enrol::{Enrolled, enrol};
use super::{BadOptions, Enrolment, Options, is_member, running_pid};

/// Picks a free port below those that the kernel hands out, which other tests are using.
fn free_address() -> SocketAddr {
    let any = || SocketAddr::from(([127, 0, 0, 1], 10_000 + u16::from_le_bytes(random()) % 10_000));
    let is_free = |at: &SocketAddr| TcpListener::bind(at).is_ok() && UdpSocket::bind(at).is_ok();
    std::iter::repeat_with(any).find(is_free).unwrap()
}

fn resume(dir: &Path) -> Options {
    Options { dir: dir.into(), listen: Some(free_address()), ..Options::default() }
}

fn init(dir: &Path) -> Options {
    let enrolment = Some(Enrolment::Init(Settings::default(), Default::default()));
    Options { name: Some("n1".parse().unwrap()), enrolment, ..resume(dir) }
}

async fn founded() -> (tempfile::TempDir, Enrolled) {
    let dir = tempfile::tempdir().unwrap();
    let enrolled = enrol(&init(dir.path())).await.unwrap();
    (dir, enrolled)
}

async fn refusal(options: Options) -> String {
    format!("{:#}", enrol(&options).await.err().expect("it was not refused"))
}

#[tokio::test]
async fn a_handle_serves_the_admin_token_and_no_other() {
    let handle = crate::one_node::one_node("right").await;
    assert_eq!(handle.leader(), Some(FOUNDER));
    assert!(matches!(handle.call(hash_token("right"), Request::Read).await, Reply::State(_)));
    assert!(matches!(handle.call(hash_token("no"), Request::Read).await, Reply::Denied(_)));
}

#[tokio::test]
async fn a_founders_secrets_are_private_and_a_second_init_resumes() {
    let (dir, first) = founded().await;
    for file in ["admin.toml", "root.key", "node.key", "member.toml", "store.redb"] {
        let mode = fs::metadata(dir.path().join(file)).unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o600, "{file}");
    }
    let ca = first.member.ca.clone();
    drop(first);
    assert_eq!(enrol(&init(dir.path())).await.unwrap().member.ca, ca);
}

#[tokio::test]
async fn a_key_that_lost_its_checksum_gets_one_and_later_damage_is_refused() {
    let dir = founded().await.0;
    let path = dir.path().join("node.key");
    let edit = |from: &str, to: &str| {
        fs::write(&path, fs::read_to_string(&path).unwrap().replace(from, to)).unwrap()
    };
    edit("# checksum", "# checksul");
    let keys = enrol(&resume(dir.path())).await.unwrap().keys;
    let [sealing, other] = [keys.sealing, keys.census].map(|it| BASE64_STANDARD.encode(it.0));
    edit(&sealing, &other);
    assert!(refusal(resume(dir.path())).await.contains("node.key is damaged"));
}

#[tokio::test]
async fn a_second_node_on_the_same_directory_is_refused() {
    let (dir, _first) = founded().await;
    assert!(refusal(resume(dir.path())).await.contains("already running"));
    assert_eq!(running_pid(dir.path()), Some(std::process::id()));
}

#[tokio::test]
async fn another_name_or_other_roles_are_refused_by_name() {
    let dir = founded().await.0;
    let renamed = Options { name: Some("n2".parse().unwrap()), ..resume(dir.path()) };
    assert!(refusal(renamed).await.contains("node n1, not of n2"));
    let roles = Some(Roles { server: false, worker: true, ingress: false });
    assert!(refusal(Options { roles, ..resume(dir.path()) }).await.contains("them to worker"));
}

#[tokio::test]
async fn a_server_without_its_store_is_not_started_empty() {
    let dir = founded().await.0;
    fs::remove_file(dir.path().join("store.redb")).unwrap();
    assert!(refusal(init(dir.path())).await.contains("store.redb is missing"));
}

#[tokio::test]
async fn a_half_made_cluster_is_founded_again_but_a_whole_one_is_never_overwritten() {
    let (dir, first) = founded().await;
    let ca = first.member.ca.clone();
    drop(first);
    fs::remove_file(dir.path().join("member.toml")).unwrap();
    assert!(refusal(init(dir.path())).await.contains("but no member.toml"));

    fs::rename(dir.path().join("node.key"), dir.path().join("pending.key")).unwrap();
    assert!(refusal(resume(dir.path())).await.contains("give --init"));
    assert_ne!(enrol(&init(dir.path())).await.unwrap().member.ca, ca);
}

#[tokio::test]
async fn a_node_that_cannot_listen_does_not_become_a_member() {
    let dir = tempfile::tempdir().unwrap();
    let options = init(dir.path());
    let _taken = TcpListener::bind(options.listen.unwrap()).unwrap();
    assert!(refusal(options).await.contains("cannot listen"));
    assert!(!is_member(dir.path()));
}

#[tokio::test]
async fn an_address_that_nobody_could_dial_is_refused_and_leaves_nothing() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("n1");
    let options = Options { listen: Some(([0, 0, 0, 0], 7400).into()), ..init(&dir) };
    let error = enrol(&options).await.err().unwrap();
    assert!(error.is::<BadOptions>() && error.to_string().contains("--advertise"));
    assert!(!dir.exists());
}

#[tokio::test]
async fn a_directory_of_a_later_level_is_refused_by_name_and_left_alone() {
    let (dir, first) = founded().await;
    drop(first);
    let servers = fs::read_to_string(dir.path().join("servers.toml")).unwrap();
    let files = || {
        let paths = fs::read_dir(dir.path()).unwrap().map(|entry| entry.unwrap().path());
        paths
            .filter(|path| path.is_file())
            .map(|path| (fs::read(&path).unwrap(), path))
            .collect::<BTreeSet<_>>()
    };
    let set_floor = |floor| {
        let (_checksum, servers) = servers.split_once('\n').unwrap();
        let changed = servers.replace("floor = 2", &format!("floor = {floor}"));
        fs::write(dir.path().join("servers.toml"), changed).unwrap();
        files()
    };
    // The node is given another address, which it would otherwise save.
    let (before, cause) = (set_floor(3), "level 2, below the cluster's version floor of 3");
    assert!(refusal(resume(dir.path())).await.contains(cause));
    assert!(format!("{:#}", super::recover(dir.path(), None).err().unwrap()).contains(cause));
    assert!(files() == before);
}
