//! The directory of one cluster: its binary, its machines, and the stamps in which instances write
//! when they began. No time of a start is taken from an orchestrator's own word.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, SystemTime};

use berth_tests::output_of;
use tempfile::TempDir;

use crate::machine::{Machine, NOBODY};
use crate::waiting::until;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct Site {
    dir: TempDir,
    /// Whether each of Berth's nodes makes a recording.
    pub records: bool,
}

pub struct Stamp {
    pub workload: String,
    pub node: String,
    time: SystemTime,
}

impl Site {
    /// It has a copy of the binary, which `nobody` might not reach where it is.
    pub fn new(binary: &Path) -> Self {
        let site = Self { dir: TempDir::with_prefix("bench").unwrap(), records: false };
        fs::set_permissions(&site.dir, Permissions::from_mode(0o755)).unwrap();
        fs::copy(binary, site.dir.path().join("program")).unwrap();
        output_of(Command::new("sync").arg("--file-system").arg(site.dir.path()));
        site.directory("stamps");
        site
    }

    /// It is not started. `words` follow the binary's name.
    pub fn machine(&self, name: &str, words: &str) -> Machine {
        let program = self.dir.path().join("program").display().to_string();
        let words = [program].into_iter().chain(words.split_whitespace().map(String::from));
        Machine::new(name, self.directory(name), words.collect())
    }

    /// For `/bin/sh`. `node` is how an instance learns its node's name.
    pub fn shell_arguments(&self, workload: &str, node: &str) -> [String; 2] {
        let stamps = self.dir.path().join("stamps");
        let file = format!("{}/{workload}.{node}", stamps.display());
        ["-c".to_owned(), format!("date +%s%N >> {file}; exec sleep 3600")]
    }

    /// Waits until `count` instances have begun, of workloads whose names start so. Oldest first.
    pub async fn stamps(&self, prefix: &str, count: usize) -> Vec<Stamp> {
        let look = async || {
            let mut stamps = Vec::new();
            for entry in fs::read_dir(self.dir.path().join("stamps"))? {
                let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
                let name = name.to_str().filter(|name| name.starts_with(prefix));
                let Some((workload, node)) = name.and_then(|it| it.split_once('.')) else {
                    continue;
                };
                for line in fs::read_to_string(path)?.lines() {
                    let time = SystemTime::UNIX_EPOCH + Duration::from_nanos(line.parse()?);
                    stamps.push(Stamp { workload: workload.into(), node: node.into(), time });
                }
            }
            stamps.sort_by_key(|stamp| stamp.time);
            Ok((stamps.len() >= count).then_some(stamps))
        };
        until(&format!("{count} instances of {prefix}"), POLL_INTERVAL, look).await
    }

    fn directory(&self, name: &str) -> PathBuf {
        let path = self.dir.path().join(name);
        fs::create_dir(&path).unwrap();
        chown(&path, Some(NOBODY), Some(NOBODY)).unwrap();
        path
    }
}

impl Stamp {
    pub fn seconds_after(&self, earlier: SystemTime) -> f64 {
        self.time.duration_since(earlier).unwrap().as_secs_f64()
    }
}
