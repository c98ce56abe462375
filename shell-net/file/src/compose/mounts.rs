//! A service's `volumes`: named and anonymous volumes, binds and directories in memory.

use std::collections::{BTreeMap, BTreeSet};

use berth_core::model::Name;
use berth_core::model::spec::MAX_LIST_ITEMS;
use serde_json::{Value, json};

use super::Read;
use super::binds::{self, volume_name};
use super::node::{At, Node};
use super::project::{Project, Service, plain_name};
use super::table::Table;

const SPELLING: &str = "write a mount as [SOURCE:]/PATH[:ro]";

pub(super) struct Mounted {
    pub at: At,
    pub source: Source,
    pub path: String,
    pub read_only: bool,
    pub seed: bool,
    pub subpath: Option<String>,
}

pub(super) enum Source {
    /// This has the service whose volume it is.
    Anonymous(String),
    Named(String),
    Bind(String),
    /// This has the options of the mount.
    Memory(Vec<String>),
}

pub(super) fn translate(project: &mut Project, service: &mut Service) -> Read<()> {
    let lists = [service.keys.items("volumes_from")?, service.keys.items("volumes")?];
    let by_path = gather(project, &service.written_name, lists, &mut BTreeSet::new())?;
    let mut written = BTreeMap::new();
    for mount in by_path.into_values() {
        let Some(mut table) = source(project, service, &mount)? else { continue };
        let read_only =
            mount.read_only || table.get("files").is_some() || table["read_only"] == true;
        (table["path"], table["read_only"]) = (json!(mount.path), json!(read_only.then_some(true)));
        if let Some(volume) = table["volume"].as_str() {
            written.entry(volume.to_owned()).or_insert((false, mount.at.clone())).0 |= !read_only;
        }
        service.push("mounts", &mount.at, table);
    }
    for (name, (is_written, at)) in written {
        service.push(
            "volumes",
            &at,
            if is_written { json!(name) } else { json!({ "name": name, "read_only": true }) },
        );
    }
    Ok(())
}

/// A service's own mounts, over those of the services that it takes its `volumes_from`.
fn gather(
    project: &mut Project,
    owner: &str,
    [others, own]: [Vec<Node>; 2],
    seen: &mut BTreeSet<String>,
) -> Read<BTreeMap<String, Mounted>> {
    let mut by_path = BTreeMap::new();
    for other in others {
        let text = other.text()?;
        let (name, mode) = text.split_once(':').unwrap_or((&text, ""));
        if !seen.insert(name.to_owned()) {
            continue;
        }
        let list = |key| {
            project
                .services
                .get(name)
                .and_then(|it| it.get(key))
                .cloned()
                .map_or(Ok(Vec::new()), Node::items)
        };
        let lists = [list("volumes_from")?, list("volumes")?];
        if lists.iter().all(Vec::is_empty) || seen.len() > MAX_LIST_ITEMS {
            return Err(other.at.refuse(
                "that service lists no `volumes`, or is one of too many: name a volume in both",
            ));
        }
        for (path, mount) in gather(project, name, lists, seen)? {
            by_path.insert(path, Mounted { read_only: mount.read_only || mode == "ro", ..mount });
        }
    }
    for node in own {
        let mount = read(project, node, owner)?;
        by_path.insert(mount.path.clone(), mount);
    }
    Ok(by_path)
}

/// The keys of a mount that say what is mounted. `None` if it needs no mount.
fn source(project: &mut Project, service: &mut Service, mount: &Mounted) -> Read<Option<Value>> {
    let Mounted { at, path, subpath, .. } = mount;
    let volume = |name: Name| json!({ "volume": name, "subpath": subpath, "seed": mount.seed.then_some(true) });
    Ok(Some(match &mount.source {
        Source::Memory(options) => {
            let options =
                [&options[..], mount.read_only.then(|| "ro".to_owned()).as_slice()].concat();
            let options =
                if options.is_empty() { String::new() } else { format!(":{}", options.join(",")) };
            service.push("tmpfs", at, format!("{path}{options}"));
            return Ok(None);
        }
        Source::Anonymous(_) if service.value("replicas").is_some_and(|it| it != 1) => {
            project.notes.add(format!(
                "{}: each replica has its own {path}, which is lost with it",
                service.name
            ));
            service.push("scratch", at, json!(path));
            return Ok(None);
        }
        Source::Anonymous(owner) => {
            let meant = format!("{owner}:{path}");
            volume(project.declare(volume_name(owner, path), meant, at.holding(json!({})))?)
        }
        Source::Bind(written) => binds::bind(project, service, mount, (written, at))?,
        Source::Named(key) => {
            let defined = project.volumes.get(key).cloned();
            let defined = defined.ok_or_else(|| {
                at.refuse(format!("the file's `volumes` has no {key:.64}: add it there"))
            })?;
            match bound_device(&defined) {
                Some(device) => {
                    let path = Vec::from_iter([device.text()?].into_iter().chain(subpath.clone()))
                        .join("/");
                    let mut table = binds::bind(project, service, mount, (&path, &device.at))?;
                    table["read_only"] = has_option(&defined, "ro").into();
                    table
                }
                None => volume(named(project, key, Table::of(defined)?)?),
            }
        }
    }))
}

/// The path, if the volume is the engine's way to give a bind a name.
fn bound_device(volume: &Node) -> Option<&Node> {
    volume
        .get("driver_opts")?
        .get("device")
        .filter(|_| has_option(volume, "bind") || has_option(volume, "rbind"))
}

fn has_option(volume: &Node, option: &str) -> bool {
    let options = volume.get("driver_opts").and_then(|it| it.get("o")?.text().ok());
    options.is_some_and(|all| all.split(',').any(|it| it.trim() == option))
}

fn named(project: &mut Project, key: &str, mut keys: Table) -> Read<Name> {
    let (external, own, at) = (keys.take("external"), keys.take("x-berth"), keys.at.clone());
    let given = external.as_ref().and_then(|it| it.get("name")).cloned().or(keys.take("name"));
    let written =
        given.filter(|it| it.to_json() != "").map_or(Ok(key.to_owned()), |it| it.text())?;
    let name = plain_name(&written, &at)?;
    keys.take_word("driver", &["", "local"]);
    // Options that come from variables are often left empty.
    let is_empty = |options: &Node| {
        options.clone().entries().is_ok_and(|it| it.values().all(|it| it.to_json() == ""))
    };
    keys.left.retain(|key, options| key != "driver_opts" || !is_empty(options));
    if own.as_ref().is_some_and(|it| it.get("pool").is_some()) {
        keys.left.retain(|key, _| !key.starts_with("driver"));
    }
    project.notes.finish(keys, "volumes")?;
    match external.is_some_and(|it| !matches!(it.flag(), Ok(false))) {
        true => Ok(name),
        false => project.declare(name, written, own.unwrap_or_else(|| at.holding(json!({})))),
    }
}

impl Project {
    /// `meant` tells apart two things that would get one name.
    pub(super) fn declare(&mut self, name: Name, meant: String, table: Node) -> Read<Name> {
        let at = table.at.clone();
        match &self.declared.entry(name.clone()).or_insert((meant.clone(), table)).0 {
            other if *other == meant => Ok(name),
            other => {
                Err(at.refuse(format!("{other:.64} also becomes the volume {name}: rename one")))
            }
        }
    }
}

fn read(project: &mut Project, node: Node, owner: &str) -> Read<Mounted> {
    let (mut mount, kind, source) =
        if node.is_map() { long(project, node)? } else { short(project, &node)? };
    mount.source = match (kind.as_str(), source) {
        ("volume", None) => Source::Anonymous(owner.to_owned()),
        ("volume", Some(name)) => Source::Named(name),
        ("bind", Some(path)) => Source::Bind(path),
        ("tmpfs", _) => mount.source,
        _ => {
            return Err(mount
                .at
                .refuse("Berth mounts a volume, a tmpfs, or a bind with a `source`"));
        }
    };
    if !mount.path.starts_with('/') {
        return Err(mount.at.refuse("its path in the container must be absolute"));
    }
    mount.path = mount.at.path(&mount.path).to_string_lossy().into_owned();
    Ok(mount)
}

/// A mount with no source yet, its `type` and its `source`.
type Parts = (Mounted, String, Option<String>);

fn short(project: &mut Project, node: &Node) -> Read<Parts> {
    let text = node.text()?;
    let (source, path, options) = match Vec::from_iter(text.split(':'))[..] {
        [path] => (None, path, ""),
        [source, path] if !source.is_empty() => (Some(source), path, ""),
        [source, path, options] if !source.is_empty() => (Some(source), path, options),
        _ => return Err(node.at.refuse(SPELLING)),
    };
    let options = Vec::from_iter(options.split(','));
    for option in options.iter().filter(|it| !["", "ro", "rw", "nocopy"].contains(it)) {
        project.notes.ignore(&format!(":{option:.16}"), "a mount is only read-only or writable");
    }
    let kind =
        if source.is_some_and(|it| it.starts_with(['.', '/', '~'])) { "bind" } else { "volume" };
    let (read_only, seed) = (options.contains(&"ro"), !options.contains(&"nocopy"));
    let (at, path) = (node.at.clone(), path.to_owned());
    let mount =
        Mounted { at, source: Source::Memory(Vec::new()), path, read_only, seed, subpath: None };
    Ok((mount, kind.to_owned(), source.map(str::to_owned)))
}

fn long(project: &mut Project, node: Node) -> Read<Parts> {
    let mut keys = Table::of(node)?;
    let (mut volume, mut memory) = (keys.table("volume")?, keys.table("tmpfs")?);
    let size = memory.take("size").map(|it| it.bytes()).transpose()?.map(|it| format!("size={it}"));
    let mode = memory
        .take("mode")
        .map(|it| it.number::<u32>())
        .transpose()?
        .map(|it| format!("mode={it:o}"));
    let mount = Mounted {
        at: keys.at.clone(),
        source: Source::Memory(size.into_iter().chain(mode).collect()),
        path: keys.require("target")?.text()?,
        read_only: keys.flag("read_only")? == Some(true),
        seed: volume.flag("nocopy")? != Some(true),
        subpath: volume
            .text("subpath")?
            .map(|it| it.trim_start_matches("./").trim_end_matches('/').to_owned()),
    };
    let parts = (mount, keys.require("type")?.text()?, keys.text("source")?);
    [volume, memory, keys]
        .into_iter()
        .try_for_each(|table| project.notes.finish(table, "volumes"))
        .map(|()| parts)
}
