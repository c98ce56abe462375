//! The `files` of a workload. Only [`attach`], which runs where the workload file is, opens a path.

use std::fs;
use std::io::{self, Read as _};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use berth_core::model::spec::{File, MAX_GROUP_BYTES, MAX_SPEC_BYTES};
use serde_json::Value;

use super::field::{Field, Read};

const CONTENTS: [&str; 4] = ["content", "source", "base64", "secret"];
const FILE: &[&str] = &["path", "content", "source", "base64", "secret", "mode", "owner"];
const DEFAULT_MODE: u32 = 0o644;
const SECRET_MODE: u32 = 0o400;

/// In the order of their paths, so that moving one in the list rolls nothing out.
pub(super) fn read(field: &Field) -> Read<Vec<File>> {
    let mut files = field.list(file)?;
    files.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(files)
}

/// Replaces each `source` with the `base64` of what it names. It leaves what is malformed to
/// [`read`].
pub(super) fn attach(document: &mut Value, directory: &Path) -> Read<()> {
    let (mut loaded, mut total) = (Vec::new(), 0);
    let workloads = Field::root(document).get("workload");
    for (name, table) in workloads.iter().flat_map(Field::entries).flatten() {
        for (index, item) in table.get("files").iter().flat_map(Field::items).flatten().enumerate()
        {
            let Ok(Some(("source", source))) = item.one_of(&CONTENTS) else { continue };
            let path = directory.join(source.text()?);
            let content = load(&path)
                .map_err(|error| source.refuse(format!("cannot read {path:?}: {error}")))?;
            check_size(&source, &content)?;
            total += content.len();
            if total > MAX_GROUP_BYTES {
                let limit = format!("the sources may take {MAX_GROUP_BYTES} bytes in all");
                return Err(source.refuse(limit));
            }
            loaded.push((name.to_owned(), index, content));
        }
    }
    for (name, index, content) in loaded {
        let item = document["workload"][name]["files"][index].as_object_mut();
        let item = item.expect("it has a key");
        item.remove("source");
        item.insert("base64".to_owned(), BASE64_STANDARD.encode(content).into());
    }
    Ok(())
}

/// It stops one byte past the limit.
fn load(path: &Path) -> io::Result<Vec<u8>> {
    // Opening a pipe would wait for its writer.
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut content = Vec::new();
    fs::File::open(path)?.take(MAX_SPEC_BYTES as u64 + 1).read_to_end(&mut content)?;
    Ok(content)
}

fn file(table: &Field) -> Read<File> {
    table.check_keys(FILE)?;
    let path = table.require("path")?.text()?;
    let given = table.one_of(&CONTENTS)?;
    let (key, field) =
        given.ok_or_else(|| table.refuse("give its `content`, a `source` or a `secret`"))?;
    let content = match key {
        "secret" => Vec::new(),
        "content" => field.text()?.into_bytes(),
        "base64" => {
            let mut text = field.text()?;
            text.retain(|c| !c.is_ascii_whitespace());
            let decoded = BASE64_STANDARD.decode(text);
            decoded.map_err(|error| field.refuse(format!("this is not base64: {error}")))?
        }
        _ => return Err(field.refuse_key("a server opens no path: send `content` or `base64`")),
    };
    check_size(&field, &content)?;
    let secret = (key == "secret").then(|| field.name()).transpose()?;
    let usual = if secret.is_some() { SECRET_MODE } else { DEFAULT_MODE };
    let mut file = File { path, content: content.into(), secret, mode: usual, owner: None };
    table.set("mode", &mut file.mode, mode)?;
    table.set("owner", &mut file.owner, |field| field.account().map(Some))?;
    Ok(file)
}

fn check_size(field: &Field, content: &[u8]) -> Read<()> {
    match content.len() > MAX_SPEC_BYTES {
        true => Err(field.refuse(format!(
            "it is too large: a workload with all its files may take {MAX_SPEC_BYTES} bytes"
        ))),
        false => Ok(()),
    }
}

/// A number is refused: JSON cannot tell 644 from 0o644.
fn mode(field: &Field) -> Read<u32> {
    let digits = field.value.as_str().map(|text| text.strip_prefix("0o").unwrap_or(text));
    digits
        .and_then(|digits| u32::from_str_radix(digits, 8).ok())
        .ok_or_else(|| field.refuse("write a mode in octal and in quotes, as in \"0644\""))
}
