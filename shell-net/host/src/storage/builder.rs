//! Makes a directory into what a list of entries describes. Nothing else writes there meanwhile, but the
//! entries are not trusted: no path leads out, by `..` or through a link.

use std::collections::{BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Component, Path};

use anyhow::{Context, anyhow, bail, ensure};
use rustix::fs::{FileType, Mode, mknodat};

use super::tree::{Entry, Kind, Meta, as_path};
use crate::os::beneath::{MAX_DEPTH, Pinned, remove_directory};

pub(super) struct Builder {
    /// The volume's own directory, and those that lead from there to the last entry.
    levels: Vec<Level>,
    /// Whatever the entries leave out of a directory is removed. They must then come in a walk's order.
    prunes: bool,
    /// The files with several names that an entry has taken for its own, by their inodes.
    taken: HashSet<u64>,
}

/// A directory that is being filled. It gets its `meta` when it is left.
struct Level {
    name: OsString,
    directory: Pinned,
    meta: Meta,
    seen: BTreeSet<OsString>,
}

impl Builder {
    pub fn new(root: Pinned, prunes: bool) -> anyhow::Result<Self> {
        Ok(Self {
            levels: vec![Level::enter(OsString::new(), root)?],
            prunes,
            taken: HashSet::new(),
        })
    }

    /// A regular file is returned, with whatever it had before. Its bytes and its `meta` are the
    /// caller's to give.
    pub fn place(&mut self, entry: &Entry) -> anyhow::Result<Option<Pinned>> {
        let names = names(entry.path())?;
        if let Kind::Directory { .. } = entry.kind {
            self.go_to(&names, true)?.meta = entry.meta.clone();
            return Ok(None);
        }
        let (&name, parents) = names.split_last().context("it is not a directory")?;
        let seen = self.prunes.then(|| name.to_owned());
        self.go_to(parents, false)?.seen.extend(seen);
        let parent = &self.levels.last().expect("the first stays").directory;
        let (at, old) = (parent.handle().join(name), found(parent, name)?);
        let is_kept = match (&entry.kind, &old) {
            (Kind::File { .. }, Some(old)) => {
                old.is_file() && (old.nlink() == 1 || (self.prunes && self.taken.insert(old.ino())))
            }
            _ => false,
        };
        if !is_kept {
            remove(parent, name)?;
        }
        match &entry.kind {
            Kind::File { .. } if is_kept => {}
            Kind::File { .. } => drop(File::create_new(&at)?),
            Kind::Link(first) => return self.link(as_path(first), &at).map(|()| None),
            Kind::Symlink(target) => symlink(as_path(target), &at)?,
            &Kind::Special { kind, device } => {
                mknodat(parent, name, FileType::from_raw_mode(kind), Mode::empty(), device)?
            }
            Kind::Directory { .. } => unreachable!("it has been seen to"),
        }
        let made = parent.entry(name)?;
        match entry.kind {
            Kind::File { .. } => Ok(Some(made)),
            _ => entry.meta.give_to(&made).map(|()| None),
        }
    }

    pub fn finish(mut self) -> anyhow::Result<()> {
        self.leave_all_but(0)
    }

    /// Makes what is missing on the way. With `replaces`, the last takes the place of any other file.
    fn go_to(&mut self, names: &[&OsStr], replaces: bool) -> anyhow::Result<&mut Level> {
        let shared = self.levels[1..]
            .iter()
            .zip(names)
            .take_while(|(level, name)| level.name == **name)
            .count();
        self.leave_all_but(shared + 1)?;
        for (depth, &name) in names.iter().enumerate().skip(shared) {
            let Level { directory: parent, seen, .. } = &mut self.levels[depth];
            seen.extend(self.prunes.then(|| name.to_owned()));
            match found(parent, name)? {
                Some(old) if old.is_dir() => {}
                Some(_) if !replaces || depth + 1 < names.len() => return Err(through_a_link()),
                _ => remove(parent, name)
                    .and_then(|()| fs::create_dir(parent.handle().join(name)))?,
            }
            let level = Level::enter(name.to_owned(), parent.entry(name)?)?;
            self.levels.push(level);
        }
        Ok(self.levels.last_mut().expect("the first stays"))
    }

    fn leave_all_but(&mut self, kept: usize) -> anyhow::Result<()> {
        for Level { name, directory, meta, seen } in self.levels.split_off(kept).into_iter().rev() {
            for entry in self
                .prunes
                .then(|| fs::read_dir(directory.handle()))
                .transpose()?
                .into_iter()
                .flatten()
            {
                let name = entry?.file_name();
                if !seen.contains(&name) {
                    remove(&directory, &name)?;
                }
            }
            meta.give_to(&directory)
                .with_context(|| format!("in the directory {}", name.display()))?;
        }
        Ok(())
    }

    fn link(&self, first: &Path, at: &Path) -> anyhow::Result<()> {
        let names = names(first)?;
        let (name, parents) = names.split_last().context("it is a hard link to a directory")?;
        let missing =
            || format!("it is a hard link to {}, which has not come before it", first.display());
        let mut parent = self.levels[0].directory.entry(".".as_ref())?;
        for name in parents {
            parent = parent.entry(name).with_context(missing)?;
            ensure!(parent.metadata()?.is_dir(), through_a_link());
        }
        fs::hard_link(parent.handle().join(name), at).with_context(missing)
    }
}

impl Level {
    fn enter(name: OsString, directory: Pinned) -> io::Result<Self> {
        let meta = Meta::of(&directory)?;
        if meta.mode & 0o700 != 0o700 {
            fs::set_permissions(directory.handle(), Permissions::from_mode(meta.mode | 0o700))?;
        }
        Ok(Self { name, directory, meta, seen: BTreeSet::new() })
    }
}

fn names(path: &Path) -> anyhow::Result<Vec<&OsStr>> {
    let mut names = Vec::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => names.push(name),
            Component::CurDir => {}
            _ => bail!("{} leads outside the volume", path.display()),
        }
    }
    ensure!(names.len() <= MAX_DEPTH, "its directories nest too deeply");
    Ok(names)
}

fn through_a_link() -> anyhow::Error {
    anyhow!("its path goes through a file or a link, and so may lead outside the volume")
}

fn found(parent: &Pinned, name: &OsStr) -> io::Result<Option<fs::Metadata>> {
    match parent.handle().join(name).symlink_metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

fn remove(parent: &Pinned, name: &OsStr) -> io::Result<()> {
    match found(parent, name)? {
        Some(old) if old.is_dir() => remove_directory(&parent.handle().join(name)),
        Some(_) => fs::remove_file(parent.handle().join(name)),
        None => Ok(()),
    }
}
