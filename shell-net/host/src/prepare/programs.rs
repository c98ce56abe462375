//! The images and agents of one template: getting them, and what they say of themselves and of their
//! users. Every call may block.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fs;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Context;
use berth_base::warnings::warn;
use berth_core::model::spec::{
    Declarations, Declared, Driver, DriverKind, Ocf, Resource, Sandbox, Template,
};
use berth_core::model::{FullName, Name, Plain};
use rustix::process::geteuid;
use tokio::runtime::Handle;

use super::Preparation;
use crate::engine::{Engine, EngineSite, ImageFacts, ImageUsers, PeerImages, Wanted};
use crate::os::account::{self, UserAccount};
use crate::os::beneath::{Owner, Pinned};
use crate::secrets::as_variable;

const META_DATA_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Programs<'a> {
    site: &'a EngineSite,
    template: &'a Template,
    workload: FullName,
    engine: OnceCell<Engine>,
    /// An optional container whose image could not be had has none.
    facts: BTreeMap<Name, ImageFacts>,
    users: RefCell<BTreeMap<String, ImageUsers>>,
    /// What the images and agents declare, if that was asked for.
    pub declared: Option<Declarations>,
}

impl<'a> Programs<'a> {
    /// Gets each image that the engine lacks.
    pub fn fetch(
        site: &'a EngineSite,
        peers: &PeerImages,
        &Preparation { revision, declares, pins, .. }: &Preparation<'a>,
        secrets: &BTreeMap<Name, Plain>,
    ) -> anyhow::Result<Self> {
        let (template, (engine, facts, users)) = (&revision.spec.template, Default::default());
        let workload = revision.full_name();
        let mut programs = Self { site, template, workload, engine, facts, users, declared: None };
        let mut declared = BTreeMap::<_, Declared>::new();
        for resource in template.resources.iter().filter(|resource| !resource.disabled) {
            let id = resource.id.clone();
            if let Driver::Container(container) = &resource.driver {
                let fetched = programs.engine().and_then(|engine| {
                    Handle::current().block_on(async {
                        if container.is_guarded() {
                            engine.make_guard_image().await?;
                        }
                        let secret =
                            container.pull_secret.as_ref().map(|it| as_variable(&secrets[it]));
                        let (pin, asks) = (pins.and_then(|pins| pins.get(&id)), pins.is_some());
                        let wanted = Wanted {
                            image: &container.image,
                            pin,
                            asks,
                            secret: secret.transpose()?,
                        };
                        engine.obtain(&wanted, peers).await
                    })
                });
                match fetched {
                    Ok(pin) => {
                        let facts = programs.engine()?.facts(&pin.id);
                        let facts = Handle::current().block_on(facts)?;
                        declared.insert(
                            id.clone(),
                            Declared { image: Some(pin), ..facts.declared.clone() },
                        );
                        programs.facts.insert(id, facts);
                    }
                    Err(cause) if resource.optional => warn(format!(
                        "the optional resource {id} of {} has no image: {cause:#}",
                        programs.workload
                    )),
                    Err(cause) => return Err(cause),
                }
            } else if let Some(agent) = resource.driver.ocf()
                && declares
                && resource.context.inside.is_none()
            {
                let text = Handle::current().block_on(async {
                    tokio::time::timeout(META_DATA_TIMEOUT, meta_data(agent, resource)).await
                });
                let text = text.with_context(|| format!("{id} did not answer `meta-data`"))?;
                declared.extend(text.and_then(|text| timeouts(&text)).map(|it| (id, it)));
            }
        }
        for resource in template.resources.iter().filter(|it| it.sandbox.is_some()) {
            let kept = revision.spec.keeps_a_disk().then(|| Sandbox::KEPT.to_owned());
            declared.entry(resource.id.clone()).or_default().volumes = kept.into_iter().collect();
        }
        declared.retain(|_, declared| *declared != Declared::default());
        programs.declared = declares.then_some(Declarations(declared));
        Ok(programs)
    }

    pub fn bridges(&self) -> anyhow::Result<Vec<String>> {
        Handle::current().block_on(self.engine()?.bridges())
    }

    /// The user that the resource runs as, unless that is root or the node's own. A node that is not
    /// root can give nothing to another user.
    pub fn user_of(&self, resource: &Resource) -> anyhow::Result<Option<Owner>> {
        if resource.sandbox.is_some() {
            let account = UserAccount::alone(Sandbox::user(&self.workload));
            return Ok(Some((account.user, account.group)));
        }
        let host = resource.context.inside.as_ref().and_then(|id| self.template.resource(id));
        let container = host.unwrap_or(resource);
        let of_image = self.facts.get(&container.id).and_then(|facts| facts.user.as_ref());
        let spelled =
            resource.context.user.as_ref().or(container.context.user.as_ref()).or(of_image);
        let Some(spelled) = spelled.filter(|_| geteuid().is_root()) else { return Ok(None) };
        let owner = match &container.driver {
            Driver::Container(_) => match self.facts.get(&container.id) {
                Some(facts) => Some(self.find_in(&facts.id, spelled)??),
                None => None,
            },
            // A `provision` hook may be what makes the user. Any other fails its check.
            _ => UserAccount::look_up(spelled).ok().map(|it| (it.user, it.group)),
        };
        Ok(owner.filter(|(user, _)| !user.is_root()))
    }

    /// The user of the first resource that has one and sees the instance's files.
    pub fn user(&self) -> anyhow::Result<Option<Owner>> {
        let resources = self.template.in_order().into_iter().map(|(_, resource)| resource);
        let mut readers = resources.filter(|it| !it.disabled && it.kind() >= DriverKind::Script);
        readers.find_map(|resource| self.user_of(resource).transpose()).transpose()
    }

    /// Looks up a file's `owner`: among the images' names, and then among the machine's.
    pub fn owner(&self, spelled: &str) -> anyhow::Result<Owner> {
        let images =
            self.template.resources.iter().filter_map(|it| Some(&self.facts.get(&it.id)?.id));
        for image in images {
            if let Ok(owner) = self.find_in(image, spelled)? {
                return Ok(owner);
            }
        }
        UserAccount::look_up(spelled).map(|it| (it.user, it.group))
    }

    /// Fills an empty directory as Docker fills a new volume, if its mount asks for that or is at a
    /// path of the image's `VOLUME`. Returns whether it did.
    pub fn seed(
        &self,
        resource: &Resource,
        path: &str,
        directory: &Pinned,
    ) -> anyhow::Result<bool> {
        let declared = self.declared.as_ref().and_then(|it| it.0.get(&resource.id));
        let Some(facts) = self.facts.get(&resource.id) else { return Ok(false) };
        let is_asked = resource.context.mounts.iter().any(|it| it.seed && it.path == path);
        let is_due = resource.sandbox.is_none()
            && (is_asked || declared.is_some_and(|it| it.volumes.contains(path)))
            && directory.metadata()?.is_dir()
            && fs::read_dir(directory.handle())?.next().is_none();
        if is_due {
            let seeded = Handle::current().block_on(self.engine()?.seed(
                &facts.id,
                path,
                &directory.path()?,
            ));
            seeded.with_context(|| format!("cannot copy {path} from the image"))?;
        }
        Ok(is_due)
    }

    /// The outer error is the engine's, and the inner says that there is no such user.
    fn find_in(&self, image: &str, spelled: &str) -> anyhow::Result<anyhow::Result<Owner>> {
        // Two numbers mean the same in every image.
        if let Some(owner) =
            spelled.contains(':').then(|| ImageUsers::default().find(spelled).ok()).flatten()
        {
            return Ok(Ok(owner));
        }
        Ok(match self.users.borrow_mut().entry(image.to_owned()) {
            Entry::Occupied(known) => known.get().find(spelled),
            Entry::Vacant(new) => {
                let users = Handle::current().block_on(self.engine()?.users(image));
                new.insert(users.context("cannot read the users of its image")?).find(spelled)
            }
        })
    }

    fn engine(&self) -> anyhow::Result<&Engine> {
        if let Some(engine) = self.engine.get() {
            return Ok(engine);
        }
        let engine = Handle::current().block_on(self.site.connect())?;
        Ok(self.engine.get_or_init(|| engine))
    }
}

/// An agent that describes nothing keeps Berth's defaults. One that cannot run is found by its check.
async fn meta_data(agent: &Ocf, resource: &Resource) -> Option<String> {
    let (words, scratch) = (agent.action("meta-data"), tempfile::tempdir().ok()?);
    let mut command = tokio::process::Command::new(&words[0]);
    command.args(&words[1..]).env_clear().envs(crate::setting::inherited_environment());
    command
        .current_dir(&scratch)
        .env("OCF_ROOT", &agent.root)
        .stdin(Stdio::null())
        .stderr(Stdio::null());
    resource
        .context
        .user
        .as_deref()
        .map(|user| account::run_as(user, &mut command))
        .transpose()
        .ok()?;
    let output = command.kill_on_drop(true).output().await.ok()?;
    Some(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Berth has one time-out for a start and a promotion, and one for a stop and a demotion.
fn timeouts(meta_data: &str) -> Option<Declared> {
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let document = roxmltree::Document::parse_with_options(meta_data.trim_start(), options).ok()?;
    let longest = |names: &[&str]| {
        let actions = document.descendants().filter(|node| node.has_tag_name("action"));
        let named = actions.filter(|it| it.attribute("name").is_some_and(|it| names.contains(&it)));
        named.filter_map(|action| span(action.attribute("timeout")?)).max()
    };
    Some(Declared {
        start_timeout: longest(&["start", "promote"]),
        stop_timeout: longest(&["stop", "demote"]),
        check_timeout: longest(&["monitor"]),
        ..Declared::default()
    })
}

/// A number with a unit, which is seconds if there is none.
fn span(text: &str) -> Option<Duration> {
    let (number, unit) =
        text.split_at(text.find(|it: char| !it.is_ascii_digit()).unwrap_or(text.len()));
    let millis = match unit.trim() {
        "ms" | "msec" => 1,
        "" | "s" | "sec" => 1000,
        "m" | "min" => 60 * 1000,
        "h" | "hr" => 60 * 60 * 1000,
        "d" => 24 * 60 * 60 * 1000,
        _ => return None,
    };
    let number = number.parse::<u32>().ok().filter(|&number| number > 0)?;
    Some(
        Duration::from_millis(u64::from(number) * millis)
            .min(Duration::from_secs(30 * 24 * 60 * 60)),
    )
}

#[test]
fn an_agents_time_outs_are_the_longest_that_it_advises() {
    let text = r#"<?xml version="1.0"?><!DOCTYPE resource-agent SYSTEM "ra-api-1.dtd">
        <resource-agent name="db"><actions>
        <action name="start" timeout="20"/><action name="promote" timeout="2m"/>
        <action name="stop" timeout="120s"/><action name="notify" timeout="1h"/>
        </actions></resource-agent>"#;
    let Declared { start_timeout, stop_timeout, check_timeout, .. } = timeouts(text).unwrap();
    let two_minutes = Some(Duration::from_secs(120));
    assert_eq!([start_timeout, stop_timeout, check_timeout], [two_minutes, two_minutes, None]);
    assert_eq!(timeouts("usage: db start|stop"), None);
}
