//! The directories of volumes. One is made when an instance first needs it, and never again. A pool's
//! own is never made here: if that is missing, its storage is not mounted.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use berth_core::format::digest;
use berth_core::model::spec::{Driver, DriverKind, MountSource, Resource, Template};
use berth_core::model::{FullName, Name};
use berth_core::state::VolumeDirectory;

use super::pools;
use super::programs::Programs;
use crate::mounts::handover::{Handover, Handovers, Ids};
use crate::mounts::plan::resolve;
use crate::os::beneath::remove_tree;
use crate::os::directories::make_directories;

/// In the node's directory, this has a directory for each volume that Berth made or gave away, and in
/// that a file for each part that it gave to a user.
const OWNERS: &str = "owners";

pub(super) type Directories = BTreeMap<Name, VolumeDirectory>;

pub(super) fn make_all(node_dir: &Path, volumes: &Directories) -> anyhow::Result<()> {
    volumes
        .iter()
        .try_for_each(|(name, directory)| make(node_dir, &format!("the volume {name}"), directory))
}

/// Makes the directory, unless it is there or has had data. Errors call its volume `name`.
pub fn make(node_dir: &Path, name: &str, directory: &VolumeDirectory) -> anyhow::Result<()> {
    let path = PathBuf::from(directory.path());
    let exists =
        path.try_exists().with_context(|| format!("cannot look for {}", path.display()))?;
    identify_pool(node_dir, directory, exists)?;
    ensure!(
        exists || !directory.made,
        "{name} had its data in {}, which is missing: put it back, or make that directory to go on \
         without the data",
        path.display()
    );
    if !exists {
        let make = || {
            make_directories(&owners(node_dir, directory), 0o700)?;
            make_directories(&path, 0o755)?;
            File::open(&directory.pool)?.sync_all()
        };
        make().with_context(|| format!("cannot make {} for {name}", path.display()))?;
    }
    Ok(())
}

pub fn identify_pool(
    node_dir: &Path,
    volume: &VolumeDirectory,
    exists: bool,
) -> anyhow::Result<()> {
    pools::identify(node_dir, &volume.pool, exists || !(volume.made || volume.pool_is_marked))
}

/// Makes each directory that a resource mounts of a volume. One at a path of its image's `VOLUME`
/// gets what the image has there, and each belongs to the first resource with a user that writes to it.
/// Returns the changes of owner that must wait for the start, since the directory has been in use.
pub(super) fn furnish(
    node_dir: &Path,
    workload: &FullName,
    template: &Template,
    volumes: &Directories,
    programs: &Programs,
) -> anyhow::Result<Handovers> {
    let mut resources = template.in_order();
    resources.retain(|(_, resource)| !resource.disabled);
    resources.sort_by_key(|(_, resource)| !matches!(resource.driver, Driver::Volume { .. }));
    let by_root = resources.iter().filter(|(_, resource)| {
        resource.kind() >= DriverKind::Script && matches!(programs.user_of(resource), Ok(None))
    });
    let by_root = by_root.flat_map(|(_, resource)| parts(template, resource));
    let written_by_root =
        BTreeSet::from_iter(by_root.filter(|it| it.is_written).map(|it| it.volume));
    let (mut given, mut later) = (BTreeSet::new(), Handovers::default());
    for (_, resource) in resources {
        for part in parts(template, resource) {
            let Some(volume) = volumes.get(&part.volume) else { continue };
            let mut furnish = || {
                let directory = resolve(&volume.path(), part.subpath.as_deref())?;
                let is_seeded = match &part.path {
                    Some(path) if part.is_written => programs.seed(resource, path, &directory)?,
                    _ => false,
                };
                let user =
                    part.is_written.then(|| programs.user_of(resource)).transpose()?.flatten();
                let key = format!("{:016x}", digest(&part.subpath));
                let record = owners(node_dir, volume).join(key);
                let is_berths =
                    is_seeded || is_made_by_berth(node_dir, workload, &part.volume, volume);
                match user.filter(|_| given.insert((part.volume.clone(), part.subpath.clone()))) {
                    Some(user) => {
                        let is_roots = written_by_root.contains(&part.volume);
                        let terms = Terms { is_seeded, is_berths, is_roots };
                        let found = directory.metadata()?;
                        let owner = (found.uid(), found.gid());
                        let handover = |from| Handover {
                            root: volume.path(),
                            subpath: part.subpath.clone(),
                            from,
                            to: (user.0.as_raw(), user.1.as_raw()),
                            record: (record.clone(), note(user.0.as_raw(), workload)),
                        };
                        match terms.due(owner, user.0.as_raw(), workload, &record)? {
                            Due::Nothing => Ok(()),
                            Due::Note => note_owner(&record, owner.0, workload),
                            Due::Handover(from) if is_seeded || !record.exists() => {
                                handover(from).carry_out()
                            }
                            Due::Handover(from) => {
                                later.0.push(handover(from));
                                Ok(())
                            }
                        }
                    }
                    None if user.is_none() && part.is_written && is_berths && !record.exists() => {
                        // A full disk is no reason not to start.
                        note_owner(&record, 0, workload).or(Ok(()))
                    }
                    None => Ok(()),
                }
            };
            let furnished =
                furnish().with_context(|| format!("cannot use the volume {}", part.volume));
            furnished.or_else(|cause| if resource.optional { Ok(()) } else { Err(cause) })?;
        }
    }
    Ok(later)
}

/// Erases a volume's directory. It follows no link, and crosses no mount.
pub fn erase(node_dir: &Path, directory: &VolumeDirectory) -> anyhow::Result<()> {
    let path = PathBuf::from(directory.path());
    let erase = || {
        identify_pool(node_dir, directory, path.try_exists()?)?;
        remove_tree(&path)?;
        // The cluster will hear that the data is gone, so a power cut must not bring it back.
        File::open(&directory.pool)?.sync_all()?;
        remove_tree(&owners(node_dir, directory))
    };
    erase().with_context(|| format!("cannot erase {}", path.display()))
}

/// A directory of a volume, as one resource uses it.
struct UsedPart {
    volume: Name,
    subpath: Option<String>,
    /// Where the resource mounts it, if it does.
    path: Option<String>,
    is_written: bool,
}

fn parts(template: &Template, resource: &Resource) -> Vec<UsedPart> {
    let is_written =
        |name: &Name| template.volumes.iter().any(|it| it.name == *name && !it.read_only);
    let mounted = template.mounts_of(resource).into_iter().filter_map(|mount| match mount.source {
        MountSource::Volume { name, subpath } => Some(UsedPart {
            is_written: is_written(&name) && !mount.read_only,
            volume: name,
            subpath,
            path: Some(mount.path),
        }),
        MountSource::Host(_) | MountSource::Files(_) => None,
    });
    let whole = template.volumes.iter().filter(|used| match &resource.driver {
        Driver::Volume { name } => *name == used.name,
        _ => super::is_on_node(resource),
    });
    let whole = whole.map(|used| UsedPart {
        volume: used.name.clone(),
        subpath: None,
        path: None,
        is_written: !used.read_only,
    });
    // An outer part comes first, so that what is made within it has its owner.
    let mut parts = Vec::from_iter(mounted.chain(whole));
    parts.sort_by(|a, b| a.subpath.cmp(&b.subpath));
    parts
}

/// A directory that `--source` named may be an operator's own.
fn is_made_by_berth(
    node_dir: &Path,
    workload: &FullName,
    name: &Name,
    at: &VolumeDirectory,
) -> bool {
    let id = at.top().source;
    let id = id.strip_prefix(&format!("{}.{name}.", workload.namespace));
    id.is_some_and(|id| id.parse::<u64>().is_ok()) || owners(node_dir, at).exists()
}

struct Terms {
    is_seeded: bool,
    is_berths: bool,
    /// Another of the workload's resources writes to the volume as root.
    is_roots: bool,
}

enum Due {
    Nothing,
    /// The directory is the user's already, and Berth has yet to note that.
    Note,
    /// All that these own in the directory goes along.
    Handover(Vec<Ids>),
}

impl Terms {
    /// A directory goes to the workload's user, with all in it that its owner had. That is so only if
    /// its owner is root, the image, or an earlier user of the same workload, and so is not the choice
    /// of an operator or another workload. What another resource or workload wrote as root stays root's.
    fn due(
        &self,
        (owner, group): Ids,
        user: u32,
        workload: &FullName,
        record: &Path,
    ) -> anyhow::Result<Due> {
        let &Self { is_seeded, is_berths, is_roots } = self;
        let was_given = fs::read(record).is_ok_and(|it| it == note(owner, workload).as_bytes());
        let mut from = Handover::left_between(record)?;
        from.retain(|&(other, _)| other != user);
        Ok(if owner != user && (is_seeded || was_given || (is_berths && owner == 0)) {
            let is_anothers = owner == 0 && (is_roots || (record.exists() && !was_given));
            from.extend((is_seeded || !is_anothers).then_some((owner, group)));
            Due::Handover(from)
        } else if owner == user && !from.is_empty() {
            Due::Handover(from)
        } else if owner == user && is_berths && !record.exists() {
            Due::Note
        } else {
            Due::Nothing
        })
    }
}

fn note(uid: u32, workload: &FullName) -> String {
    format!("{uid} {workload}\n")
}

fn note_owner(record: &Path, uid: u32, workload: &FullName) -> anyhow::Result<()> {
    make_directories(record.parent().expect("it is in a directory"), 0o700)?;
    Ok(fs::write(record, note(uid, workload))?)
}

fn owners(node_dir: &Path, volume: &VolumeDirectory) -> PathBuf {
    node_dir.join(OWNERS).join(format!("{:016x}", digest(&volume.top().path())))
}
