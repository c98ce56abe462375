//! A service's image, and how it is built.

use super::Read;
use super::node::Node;
use super::project::{Project, Service};
use super::table::Table;
use crate::Variables;

/// An image that the client's engine is to build.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Build {
    pub image: String,
    /// The flags of `docker build`, each as one word.
    pub flags: Vec<String>,
    /// A directory or a URL.
    pub context: String,
    /// The Dockerfile's text, if it is no file.
    pub inline: Option<String>,
    /// The variables from which its secrets are taken.
    pub variables: Variables,
}

/// Keys whose values go to a flag as they are.
const PASSED: [(&str, &str); 7] = [
    ("target", "target"),
    ("network", "network"),
    ("shm_size", "shm-size"),
    ("cache_from", "cache-from"),
    ("no_cache_filter", "no-cache-filter"),
    ("extra_hosts", "add-host"),
    ("platforms", "platform"),
];

pub(super) fn translate(project: &mut Project, service: &mut Service) -> Read<()> {
    let (image, build) = (service.keys.take("image"), service.keys.take("build"));
    let at = image.as_ref().or(build.as_ref()).map_or(&service.keys.at, |it| &it.at).clone();
    let image = match (image.map(|it| it.text()).transpose()?.filter(|it| !it.is_empty()), &build) {
        (Some(image), _) => image,
        (None, Some(_)) => format!("localhost/{}-{}", project.name, service.name),
        (None, None) if ["image", "command", "resource"].iter().any(|key| service.has(key)) => {
            return Ok(());
        }
        (None, None) => return Err(at.refuse("a service needs an `image` or a `build`")),
    };
    service.set("image", &at, image.clone());
    if let Some(build) = build {
        service.keys.take_word("pull_policy", &["build", "never"]);
        let platform = service.keys.left.get("platform").map(Node::text).transpose()?;
        let mut build = read(project, Table::of(build)?, image)?;
        build.flags.extend(platform.map(|it| format!("--platform={it}")));
        // Services often share one image, and each gives its build.
        if !project.preparations.builds.contains(&build) {
            project.preparations.builds.push(build);
        }
    }
    Ok(())
}

fn read(project: &mut Project, mut keys: Table, image: String) -> Read<Build> {
    let context = keys.take("context").unwrap_or_else(|| keys.at.holding("."));
    let (at, context) = (context.at.clone(), located(&context)?);
    let (inline, mut flags) = (keys.text("dockerfile_inline")?, Vec::new());
    let file = keys.text("dockerfile")?;
    if context.starts_with('/') && inline.is_none() {
        let file = std::path::Path::new(&context).join(file.as_deref().unwrap_or("Dockerfile"));
        if !file.is_file() {
            project.preparations.miss(&at, format!("there is no {}", file.display()));
        }
        flags.push(format!("--file={}", file.display()));
    } else {
        flags.extend(file.map(|file| format!("--file={file}")));
    }
    for (key, flag) in PASSED {
        for value in keys.items(key)? {
            flags.push(format!("--{flag}={}", value.text()?));
        }
    }
    for (key, flag) in [("no_cache", "--no-cache"), ("pull", "--pull")] {
        flags.extend(keys.flag(key)?.unwrap_or(false).then(|| flag.to_owned()));
    }
    for (key, flag) in [("args", "build-arg"), ("labels", "label")] {
        for (name, value) in keys.entries(key)? {
            flags.extend(
                project
                    .given_or_inherited(&name, &value)?
                    .map(|it| format!("--{flag}={name}={it}")),
            );
        }
    }
    for (name, value) in keys.entries("additional_contexts")? {
        flags.push(format!("--build-context={name}={}", located(&value)?));
    }
    for (name, limit) in keys.entries("ulimits")? {
        let both = ["soft", "hard"].map(|key| limit.get(key).unwrap_or(&limit).text());
        flags.push(format!(
            "--ulimit={name}={}",
            both.into_iter().collect::<Read<Vec<_>>>()?.join(":")
        ));
    }
    for key in keys.items("ssh")? {
        flags.push(format!("--ssh={}", key.text()?));
    }
    let mut variables = Variables::new();
    for used in keys.items("secrets")? {
        flags.push(secret_flag(project, Table::of_either_form(used, "source")?, &mut variables)?);
    }
    project.notes.finish(keys, "build")?;
    Ok(Build { image, flags, context, inline, variables })
}

fn secret_flag(project: &mut Project, mut used: Table, variables: &mut Variables) -> Read<String> {
    let source = used.require("source")?.text()?;
    let (id, at) = (used.text("target")?.unwrap_or(source.clone()), used.at.clone());
    project.notes.finish(used, "build.secrets")?;
    let defined = project.secrets.get(&source);
    match ["file", "environment"].map(|key| defined.and_then(|it| it.get(key))) {
        [Some(file), _] => {
            Ok(format!("--secret=id={id},src={}", file.at.path(&file.text()?).display()))
        }
        [_, Some(variable)] => {
            let name = variable.text()?;
            variables.extend(
                project.lookups.value(&name, &[&project.variables]).map(|it| (name.clone(), it)),
            );
            Ok(format!("--secret=id={id},env={name}"))
        }
        _ => Err(at.refuse("a build needs one of `secrets` that has a `file` or an `environment`")),
    }
}

/// A URL as it is, or an absolute path.
fn located(context: &Node) -> Read<String> {
    let text = context.text()?;
    if text.starts_with("service:") {
        return Err(context
            .at
            .refuse("Berth cannot do this: give that service an `image`, and use that in FROM"));
    }
    let is_remote =
        text.contains("://") || text.starts_with("git@") || text.starts_with("github.com/");
    Ok(if is_remote { text } else { context.at.path(&text).to_string_lossy().into_owned() })
}
