//! What an image declares, and what it has: its users, and the files at the paths of its `VOLUME`.

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, anyhow};
use berth_core::format::digest;
use berth_core::model::spec::{Declared, Health};
use bollard::models::{
    ContainerCreateBody, HealthConfig, HostConfig, ImageConfig, Mount, MountType,
    MountVolumeOptions, MountVolumeOptionsDriverConfig,
};
use bollard::query_parameters::DownloadFromContainerOptions;
use futures_util::StreamExt;
use rustix::process::{Gid, Uid};
use tokio::sync::Mutex;

use super::sweep::REMOVAL_TIMEOUT;
use super::{ANSWER_TIMEOUT, Engine, NODE_LABEL, cause, has_status, within};
use crate::os::beneath::Owner;

const MAX_LINKS: usize = 8;
const MAX_DATABASE_BYTES: usize = 16 << 20;

/// Linux's signals, in the order of their numbers from 1.
const SIGNALS: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD \
                       CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
/// Docker's numbers for the first and the last real-time signal, whatever the C library.
const REAL_TIME: [(&str, i32); 2] = [("RTMIN", 34), ("RTMAX", 64)];

pub(crate) struct ImageFacts {
    pub id: String,
    pub declared: Declared,
    /// Its `USER`, unless that is the default.
    pub user: Option<String>,
}

/// An image's `/etc/passwd` and `/etc/group`.
#[derive(Default)]
pub(crate) struct ImageUsers {
    passwd: String,
    group: String,
}

impl Engine {
    pub(crate) async fn facts(&self, image: &str) -> anyhow::Result<ImageFacts> {
        let found = within(ANSWER_TIMEOUT, self.api.inspect_image(image)).await?.map_err(cause)?;
        let config = found.config.unwrap_or_default();
        Ok(ImageFacts {
            id: found.id.context("it has no id")?,
            declared: declared(&config)?,
            user: config.user.filter(|it| !it.is_empty()),
        })
    }

    pub(crate) async fn users(&self, image: &str) -> anyhow::Result<ImageUsers> {
        let read = async |container: &str| {
            let passwd = self.read_file(container, "/etc/passwd").await?;
            Ok(ImageUsers { passwd, group: self.read_file(container, "/etc/group").await? })
        };
        self.with_container(image, Vec::new(), read).await
    }

    /// Copies what the image has at `path` into the directory, with its owner and mode, if the
    /// directory is empty. The engine does that when it creates a container with a volume there.
    pub(crate) async fn seed(
        &self,
        image: &str,
        path: &str,
        directory: &Path,
    ) -> anyhow::Result<()> {
        let options = [("type", "none"), ("o", "bind"), ("device", &directory.to_string_lossy())];
        let driver = MountVolumeOptionsDriverConfig {
            name: Some("local".to_owned()),
            options: Some(options.map(|(key, value)| (key.to_owned(), value.to_owned())).into()),
        };
        let mount = Mount {
            typ: Some(MountType::VOLUME),
            target: Some(path.to_owned()),
            volume_options: Some(MountVolumeOptions {
                driver_config: Some(driver),
                ..Default::default()
            }),
            ..Default::default()
        };
        self.with_container(image, vec![mount], async |_| Ok(())).await
    }

    /// Does the work with a container that is never started. It always has the same name, so one that
    /// a crash leaves behind goes with the next.
    async fn with_container<T>(
        &self,
        image: &str,
        mounts: Vec<Mount>,
        work: impl AsyncFnOnce(&str) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());
        let _turn = ONE_AT_A_TIME.lock().await;
        let name = format!("berth.reader.{:08x}", digest(&self.owner) as u32);
        let body = ContainerCreateBody {
            image: Some(image.to_owned()),
            entrypoint: Some(vec!["/never-run".to_owned()]),
            labels: Some(HashMap::from([(NODE_LABEL.to_owned(), self.owner.clone())])),
            network_disabled: Some(true),
            host_config: Some(HostConfig { mounts: Some(mounts), ..Default::default() }),
            ..Default::default()
        };
        let remove = async || within(REMOVAL_TIMEOUT, self.remove(&name)).await.flatten();
        remove().await?;
        self.create(&name, body).await?;
        let result = work(&name).await;
        remove().await.and(result)
    }

    /// A file that the container lacks is empty. The engine answers for a link with the link.
    async fn read_file(&self, container: &str, path: &str) -> anyhow::Result<String> {
        let mut path = PathBuf::from(path);
        for _ in 0..MAX_LINKS {
            let archive = self.download(container, &path.to_string_lossy()).await?;
            let (mut archive, mut file) = (tar::Archive::new(&archive[..]), Vec::new());
            let Some(mut entry) = archive.entries()?.next().transpose()? else {
                return Ok(String::new());
            };
            if let Some(target) = entry.link_name()? {
                path = path.with_file_name(&*target);
                continue;
            }
            entry.read_to_end(&mut file)?;
            return Ok(String::from_utf8_lossy(&file).into_owned());
        }
        Err(anyhow!("its {} leads through too many links", path.display()))
    }

    async fn download(&self, container: &str, path: &str) -> anyhow::Result<Vec<u8>> {
        let options = DownloadFromContainerOptions { path: path.to_owned() };
        let mut chunks = Box::pin(self.api.download_from_container(container, Some(options)));
        let mut archive = Vec::new();
        while let Some(chunk) = chunks.next().await {
            match chunk {
                Err(error) if has_status(&error, &[404]) => return Ok(Vec::new()),
                chunk => archive.extend(chunk.map_err(cause)?),
            }
            anyhow::ensure!(archive.len() <= MAX_DATABASE_BYTES, "its {path} is too large");
        }
        Ok(archive)
    }
}

impl ImageUsers {
    /// Looks up `USER` or `USER:GROUP` as the engine does. A number needs no entry, and its group is
    /// then 0.
    pub fn find(&self, spelled: &str) -> anyhow::Result<Owner> {
        let (user, group) = spelled.split_once(':').map_or((spelled, None), |(a, b)| (a, Some(b)));
        let entry = |database: &str, name: &str| {
            let rows = database.lines().map(|line| Vec::from_iter(line.split(':')));
            let mut rows = rows.filter(|row| row[0] == name || row.get(2) == Some(&name));
            rows.next()
                .map(|row| [2, 3].map(|at| row.get(at).and_then(|it| it.parse::<u32>().ok())))
        };
        let [uid, own_group] = entry(&self.passwd, user).unwrap_or([user.parse().ok(), Some(0)]);
        let gid = group
            .map_or(own_group, |it| entry(&self.group, it).map_or(it.parse().ok(), |it| it[0]));
        let ids = uid.zip(gid).filter(|&(uid, gid)| uid.max(gid) < u32::MAX);
        let (uid, gid) = ids.with_context(|| format!("its image has no such user: {spelled}"))?;
        Ok((Uid::from_raw(uid), Gid::from_raw(gid)))
    }
}

fn declared(config: &ImageConfig) -> anyhow::Result<Declared> {
    let volumes = config.volumes.iter().flatten().map(|path| {
        let parts = path.split('/').filter(|part| !["", "."].contains(part));
        parts.flat_map(|part| ["/", part]).collect()
    });
    let signal = config.stop_signal.as_deref().filter(|name| !name.is_empty());
    let signal =
        signal.map(|name| signal_number(name).ok_or(anyhow!("its STOPSIGNAL {name} is unknown")));
    let check =
        config.healthcheck.as_ref().and_then(|check| health(check, config.shell.as_deref()));
    let (health, start_timeout) = check.unzip();
    Ok(Declared {
        volumes: volumes.collect(),
        stop_signal: signal.transpose()?,
        health,
        start_timeout,
        ..Declared::default()
    })
}

/// The check, and the time after which Docker would call a container that never passed it unhealthy.
fn health(check: &HealthConfig, shell: Option<&[String]>) -> Option<(Health, Duration)> {
    let usual_shell = ["/bin/sh", "-c"].map(str::to_owned);
    let command = match check.test.as_deref()?.split_first()? {
        (kind, words) if kind == "CMD" => words.to_vec(),
        (kind, words) if kind == "CMD-SHELL" => [shell.unwrap_or(&usual_shell), words].concat(),
        _ => return None,
    };
    let span = |nanos: Option<i64>| Some(Duration::from_nanos(nanos?.try_into().ok()?));
    let spans = [check.interval, check.timeout, check.start_period].map(span);
    Some(Health::of_engine(command, spans, check.retries.and_then(|it| it.try_into().ok())))
}

fn signal_number(spelled: &str) -> Option<i32> {
    let name = spelled.to_ascii_uppercase();
    let name = name.strip_prefix("SIG").unwrap_or(&name);
    let real_time = REAL_TIME.iter().find_map(|&(base, number)| match name.strip_prefix(base)? {
        "" => Some(number),
        offset => Some(number + i32::from(offset.parse::<i8>().ok()?)),
    });
    let named = SIGNALS.split(' ').zip(1..).find(|(known, _)| *known == name).map(|it| it.1);
    named.or(real_time).or(name.parse().ok()).filter(|number| (1..=64).contains(number))
}

#[cfg(test)]
mod tests {
    use berth_core::model::spec::Check;

    use super::*;

    #[test]
    fn a_stop_signal_is_read_in_each_of_dockers_spellings() {
        let spellings = ["SIGINT", "int", "2", "SIGRTMIN+3", "RTMAX-1", "SIGNOPE", "0", "SIGWINCH"];
        let numbers =
            [Some(2), Some(2), Some(2), Some(37), Some(63), None, None, Some(libc::SIGWINCH)];
        assert_eq!(spellings.map(signal_number), numbers);
    }

    #[test]
    fn a_user_is_found_by_the_images_own_names() {
        let passwd = "root:x:0:0::/:/bin/sh\napp:x:70:71::/:/bin/sh\n".to_owned();
        let users = ImageUsers { passwd, group: "staff:x:50:\n".to_owned() };
        let find =
            |spelled| users.find(spelled).ok().map(|(user, it)| (user.as_raw(), it.as_raw()));
        let found = ["app", "70", "app:staff", "5", "5:6", "nobody", "app:wheel"].map(find);
        let known = [(70, 71), (70, 71), (70, 50), (5, 0), (5, 6)].map(Some);
        assert_eq!(found[..], [&known[..], &[None, None]].concat());
    }

    #[test]
    fn a_check_has_dockers_defaults_and_as_long_to_pass() {
        let check = |test: &[&str]| {
            let test = Some(test.iter().map(|&word| word.to_owned()).collect());
            health(
                &HealthConfig { test, start_period: Some(5_000_000_000), ..Default::default() },
                None,
            )
        };
        let (health, patience) = check(&["CMD-SHELL", "true"]).unwrap();
        assert_eq!(health.check, Check::Command(["/bin/sh", "-c", "true"].map(Into::into).into()));
        assert_eq!((health.interval.as_secs(), health.failures, patience.as_secs()), (30, 3, 185));
        assert_eq!([check(&["NONE"]), check(&[])], [None, None]);
    }
}
