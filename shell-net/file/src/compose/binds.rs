//! What becomes of a bind. An absolute one is a path of the node. A relative one is a path of this
//! machine, which no node has: its files are sent, or else it is for data and becomes a volume.

use std::collections::BTreeSet;
use std::fs::DirEntry;
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_core::format::digest;
use berth_core::model::Name;
use berth_core::model::spec::{MAX_LONG_LIST_ITEMS, MAX_SPEC_BYTES, SECRET_OPENING};
use serde_json::{Value, json};
use walkdir::WalkDir;

use super::mounts::Mounted;
use super::node::{At, Entries, Node};
use super::project::{Project, Service};
use super::{Preparations, Read};
use crate::document::Document;
use crate::text::sources;

/// These only keep an empty directory in a repository.
const PLACEHOLDERS: [&str; 4] = [".gitkeep", ".keep", ".gitignore", ".DS_Store"];
/// Where the files of binds are, within the instance's own directory.
const FILES: &str = "binds";
/// What would be left of a name is cut to this, and a digest tells it from others.
const MAX_SLUG_BYTES: usize = 54;

pub(super) struct Binds {
    directory: PathBuf,
    /// The relative paths that some service may write to.
    written: BTreeSet<PathBuf>,
}

impl Binds {
    pub fn new(project: &At, services: &Entries) -> Self {
        let listed =
            services.values().filter_map(|it| it.get("volumes")?.clone().items().ok()).flatten();
        let written = listed.filter_map(|node| {
            let text = node.get("source").unwrap_or(&node).text().ok()?;
            let mut parts = text.split(':');
            let source = parts.next().filter(|it| it.starts_with(['.', '~']))?;
            let read_only =
                parts.nth(1).is_some_and(|options| options.split(',').any(|it| it == "ro"))
                    || node.get("read_only").is_some_and(|it| matches!(it.flag(), Ok(true)));
            (!read_only).then(|| node.at.path(source))
        });
        Self { directory: project.path("."), written: written.collect() }
    }

    /// A bind further down that is for data.
    fn data_within(&self, path: &Path) -> Option<String> {
        let mut inner = self.written.iter().filter(|it| *it != path && it.starts_with(path));
        inner.find(|it| has_nothing(it) && !is_named_as_a_file(it)).map(|it| self.relative(it))
    }

    /// A path as it is from the project, so that it is the same in every checkout.
    fn relative(&self, path: &Path) -> String {
        let (up, rest) = (self.directory.ancestors().enumerate())
            .find_map(|(up, above)| Some((up, path.strip_prefix(above).ok()?)))
            .unwrap_or((0, path));
        format!("{}{}", if up == 0 { "./".to_owned() } else { "../".repeat(up) }, rest.display())
    }
}

/// The keys of the mount that say what is mounted.
pub(super) fn bind(
    project: &mut Project,
    service: &mut Service,
    mount: &Mounted,
    (written, at): (&str, &At),
) -> Read<Value> {
    let path = at.path(written);
    if written.starts_with('/') {
        let is_data = !mount.read_only
            && !["/dev", "/proc", "/run", "/sys", "/var/run"].iter().any(|it| path.starts_with(it));
        if is_data && !service.has("nodes") {
            project.notes.add(format!(
                "{}: {written} is a path of whichever node runs it: name that in `x-berth` as `nodes`, or use a volume",
                service.name
            ));
        }
        return Ok(json!({ "host": path }));
    }
    let own = format!("{FILES}{}", mount.path);
    let root = data_root(&project.binds, &path, mount);
    let named = root.as_ref().unwrap_or(&path);
    let in_home = named.strip_prefix(at.path("~")).ok().filter(|_| written.starts_with('~'));
    let shown =
        in_home.map_or_else(|| project.binds.relative(named), |it| format!("~/{}", it.display()));
    let is_shared = root.as_ref().is_some_and(|it| project.binds.written.contains(it));
    if let Some(inner) = project.binds.data_within(&path).filter(|_| !is_shared) {
        let cause =
            format!("{written} would not show {inner}, which is a volume: mount {inner} itself");
        if has_nothing(&path) {
            return Err(at.refuse(cause));
        }
        project.notes.add(cause);
    }
    if let Some(root) = root {
        // With other binds around it, its data would be in one of these.
        let within = path.ancestors().take_while(|it| it.starts_with(&project.binds.directory));
        for other in within.filter(|it| *it != root) {
            let name = volume_name("bind", &project.binds.relative(other));
            project.preparations.not_data.insert(name, written.to_owned());
        }
        let rest = path.strip_prefix(&root).unwrap_or(&path);
        let name =
            project.declare(volume_name("bind", &shown), shown.clone(), at.holding(json!({})))?;
        project.notes.add(format!(
            "{shown} has no file to send, so it is for data, and becomes the volume {name}"
        ));
        return Ok(
            json!({ "volume": name, "subpath": rest.to_str().filter(|it| !it.is_empty()), "seed": true }),
        );
    }
    if !mount.read_only && path.exists() {
        project.preparations.not_data.insert(volume_name("bind", &shown), shown);
        project.notes.add(format!(
            "{written} is sent as files, which cannot be written to: for data, name a volume"
        ));
    }
    let files = match path.is_dir() {
        true => files_in(&path, &own),
        false => Ok(vec![json!({ "path": own, "source": path, "mode": mode(&path) })]),
    };
    let advice = "build it into the image, or name a volume if it is data";
    for file in
        files.map_err(|cause| at.refuse(format!("cannot send {written}: {cause}: {advice}")))?
    {
        service.put_file(&mount.at, file);
    }
    Ok(json!({ "files": own }))
}

/// The outermost path around this one that is for data, so that binds within each other share it.
fn data_root(binds: &Binds, path: &Path, mount: &Mounted) -> Option<PathBuf> {
    let is_written = |it: &&Path| binds.written.contains(*it) || (*it == path && !mount.read_only);
    let around = path.ancestors().filter(is_written).filter(|it| has_nothing(it));
    let is_a_file =
        !path.exists() && is_named_as_a_file(path) && is_named_as_a_file(mount.path.as_ref());
    let empty = path.is_dir() && has_nothing(path);
    around.last().map(Path::to_owned).filter(|_| !is_a_file).or(empty.then(|| path.to_owned()))
}

fn has_nothing(path: &Path) -> bool {
    let is_nothing = |it: DirEntry| {
        PLACEHOLDERS.iter().any(|name| it.file_name() == *name)
            || (it.file_type().is_ok_and(|kind| kind.is_dir()) && has_nothing(&it.path()))
    };
    match path.read_dir() {
        Ok(mut entries) => entries.all(|it| it.is_ok_and(is_nothing)),
        Err(error) => error.kind() == ErrorKind::NotFound,
    }
}

/// A missing `nginx.conf` is a slip, and a directory in its place would hide that.
fn is_named_as_a_file(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    (name.ends_with("file") && name.starts_with(char::is_uppercase))
        || name == ".env"
        || path.extension().is_some_and(|it| it != "d")
}

fn files_in(directory: &Path, own: &str) -> io::Result<Vec<Value>> {
    let (top, mut files, mut bytes) = (directory.canonicalize()?, Vec::new(), 0);
    for (count, entry) in
        WalkDir::new(&top).follow_links(true).sort_by_file_name().into_iter().enumerate()
    {
        let path = entry?.into_path();
        if !path.canonicalize()?.starts_with(&top) {
            return Err(io::Error::other(format!("the link {} leads out of it", path.display())));
        }
        if !path.is_dir() {
            let (content, rest) = (sources::load(&path)?, path.strip_prefix(&top).unwrap_or(&path));
            bytes += content.len();
            let mut file = file_holding(content);
            (file["path"], file["mode"]) =
                (format!("{own}/{}", rest.display()).into(), mode(&path).into());
            files.push(file);
        }
        if count > MAX_LONG_LIST_ITEMS || bytes > MAX_SPEC_BYTES {
            return Err(io::Error::other(format!(
                "it has more than {MAX_LONG_LIST_ITEMS} files or {MAX_SPEC_BYTES} bytes"
            )));
        }
    }
    if files.is_empty() {
        Err(io::Error::other("it has directories and no file"))
    } else {
        Ok(files)
    }
}

/// Only whether it may be run counts, so that a checkout's umask makes no new revision. A file that
/// is private stays so.
fn mode(path: &Path) -> Option<&'static str> {
    let mode = path.metadata().ok()?.permissions().mode();
    Some(
        [["0600", "0700"], ["0644", "0755"]][usize::from(mode & 0o044 != 0)]
            [usize::from(mode & 0o100 != 0)],
    )
}

/// An entry of `files`, with no path yet, whose content is taken as it is.
pub(super) fn file_holding(content: Vec<u8>) -> Value {
    match str::from_utf8(&content).ok().filter(|text| !text.contains(SECRET_OPENING)) {
        Some(text) => json!({ "content": text }),
        None => json!({ "base64": BASE64_STANDARD.encode(content) }),
    }
}

/// A name that reads as its parts do. It ends in their digest where it could be that of other parts.
pub(super) fn volume_name(owner: &str, path: &str) -> Name {
    let words = format!("{owner}/{}", path.trim_start_matches("./").trim_matches('/'));
    let slug = words.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let slug = Vec::from_iter(slug.split('-').filter(|it| !it.is_empty())).join("-");
    let is_plain =
        slug == words.replace('/', "-") && slug.len() <= MAX_SLUG_BYTES && !path.contains('-');
    let name = match is_plain {
        true => slug,
        false => format!("{slug:.MAX_SLUG_BYTES$}-{:06x}", digest(&words) & 0xff_ffff),
    };
    name.trim_start_matches('-').parse().expect("it has only what a name may have")
}

/// Reads each `source` into the document. One that is missing stays, and the copy that is returned
/// has an empty file for it.
pub(super) fn attach_sources(
    document: &mut Document,
    tree: &Node,
    preparations: &mut Preparations,
) -> Read<Document> {
    for (name, workload) in &mut document.workload {
        for (index, file) in workload.contents.files.iter_mut().flatten().enumerate() {
            let at = tree.locate(&Document::place_of(name).key("files").index(index));
            let Some(path) = file.source.as_ref().map(|it| at.path(it)) else { continue };
            match sources::load(&path) {
                Ok(content) => {
                    let held = file_holding(content.clone());
                    (file.source, file.content) =
                        (None, held["content"].as_str().map(str::to_owned));
                    file.base64 = file.content.is_none().then(|| content.into());
                }
                Err(error) => {
                    preparations.miss(at, format!("cannot read {}: {error}", path.display()))
                }
            }
        }
    }
    let mut whole = document.clone();
    let files = whole.workload.values_mut().flat_map(|it| it.contents.files.iter_mut().flatten());
    files
        .filter(|it| it.source.is_some())
        .for_each(|it| (it.source, it.content) = (None, Some(String::new())));
    Ok(whole)
}
