//! From a loaded project to a workload file's document.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::merge::last_of_each;
use super::node::Merging;
use berth_core::model::spec::MAX_WORKLOADS_PER_GROUP;
use berth_core::model::{MAX_NAME_BYTES, Name};
use serde_json::{Value, json};

use super::interpolate::Lookups;
use super::load::Loaded;
use super::merge::{make_replacing, merge};
use super::node::{At, Entries, Node, Shape};
use super::table::Table;
use super::unused::Notes;
use super::{
    Preparations, Read, binds, build, conduct, container, contents, mounts, ports, resources,
};
use crate::document::Document;
use crate::{InvalidDocument, Variables, WorkloadFile};

/// What the services of a project have in common, and what their translation gathers.
pub(super) struct Project {
    pub name: Name,
    /// Those of the project that the service at hand comes from.
    pub variables: Rc<Variables>,
    pub lookups: Lookups,
    pub notes: Notes,
    pub preparations: Preparations,
    /// These four are as the files have them.
    pub services: Entries,
    pub volumes: Entries,
    pub secrets: Entries,
    pub configs: Entries,
    /// The services that others wait for to complete.
    pub jobs: BTreeSet<String>,
    /// The further names that `links` give each service.
    pub links: BTreeMap<String, Vec<Node>>,
    /// The `[volume]` tables, each with what it stands for.
    pub declared: BTreeMap<Name, (String, Node)>,
    pub binds: binds::Binds,
}

/// A service on its way to being a workload's table.
pub(super) struct Service {
    pub name: Name,
    pub written_name: String,
    pub keys: Table,
    pub deploy: Table,
    /// Its `x-berth`, which has the last word.
    pub own: Node,
    pub out: Node,
}

impl Service {
    /// `key` may lead into a table, as `update.batch` does.
    pub fn set(&mut self, key: &str, at: &At, value: impl Into<Value>) {
        let mut node = at.holding(value);
        make_replacing(&mut node);
        self.add(key, node);
    }

    pub fn push(&mut self, key: &str, at: &At, item: impl Into<Value>) {
        let item = item.into();
        let list = self.out.get(key).map(|list| &list.shape);
        if !matches!(list, Some(Shape::List(items)) if items.iter().any(|it| it.to_json() == item))
        {
            self.add(key, at.holding(json!([item])));
        }
    }

    /// It takes the place of a file that has the same path.
    pub fn put_file(&mut self, at: &At, file: Value) {
        if let Some(Node { shape: Shape::List(files), .. }) = self.out.get_mut("files") {
            files.retain(|it| it.get("path").is_none_or(|path| path.to_json() != file["path"]));
        }
        self.add("files", at.holding(json!([file])));
    }

    /// Whether the workload has this key, from Compose or from `x-berth`.
    pub fn has(&self, key: &str) -> bool {
        [&self.own, &self.out].iter().any(|it| it.get(key).is_some_and(|it| it.to_json() != false))
    }

    pub fn value(&self, key: &str) -> Option<Value> {
        self.own.get(key).or(self.out.get(key)).map(Node::to_json)
    }

    pub fn add(&mut self, key: &str, node: Node) {
        let wrap = |node: Node, key: &str| {
            node.at.clone().with(Shape::Map([(key.to_owned(), node)].into()))
        };
        merge(&mut self.out, key.rsplit('.').fold(node, wrap));
    }
}

/// Compose allows more in a name than Berth does.
pub(super) fn plain_name(written: &str, at: &At) -> Read<Name> {
    let name =
        written.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    let cause = format!(
        "{written:.80} cannot be a name: it needs 1 to {MAX_NAME_BYTES} letters, digits, `-` and `_`"
    );
    name.trim_matches(['-', '_']).parse().map_err(|_| at.refuse(cause))
}

pub(super) fn translate(
    Loaded { name, tree, variables, included, lookups, notes }: Loaded,
) -> Read<(WorkloadFile, Preparations)> {
    let mut top = Table::of(tree)?;
    let (at, own) = (top.at.clone(), top.take("x-berth"));
    let name_at = top.take("name").map_or_else(|| at.below("name"), |it| it.at);
    let services = top.entries("services")?;
    if services.len() > MAX_WORKLOADS_PER_GROUP {
        return Err(
            at.refuse(format!("a project may have {MAX_WORKLOADS_PER_GROUP} services at most"))
        );
    }
    let variables = Rc::new(variables);
    let mut project = Project {
        name: plain_name(&name, &name_at)?,
        variables: variables.clone(),
        lookups,
        notes,
        preparations: Preparations::default(),
        jobs: conduct::jobs(&services),
        links: conduct::links(&services)?,
        binds: binds::Binds::new(&at, &services),
        services,
        volumes: top.entries("volumes")?,
        secrets: top.entries("secrets")?,
        configs: top.entries("configs")?,
        declared: BTreeMap::new(),
    };
    project.notes.finish(top, "")?;
    let mut workloads = Entries::new();
    for (written, service) in project.services.clone() {
        let (name, at) = (plain_name(&written, &service.at)?, service.at.clone());
        project.variables = included.get(&written).unwrap_or(&variables).clone();
        if workloads
            .insert(name.to_string(), project.workload(name.clone(), written, service)?)
            .is_some()
        {
            return Err(
                at.refuse(format!("another service also becomes the workload {name}: rename one"))
            );
        }
    }
    let first =
        workloads.iter().min_by_key(|(_, it)| it.at.span.start).map(|(name, _)| name.clone());
    let first = first.ok_or_else(|| {
        at.refuse("it has no service, or none in an active profile: pass --profile")
    })?;
    let volumes = std::mem::take(&mut project.declared)
        .into_iter()
        .map(|(name, (_, it))| (name.to_string(), it));
    let mut entries = Entries::from([
        ("namespace".to_owned(), name_at.holding(project.name.as_str())),
        ("volume".to_owned(), at.with(Shape::Map(volumes.collect()))),
        ("workload".to_owned(), at.with(Shape::Map(workloads))),
    ]);
    entries.retain(|_, it| !matches!(&it.shape, Shape::Map(entries) if entries.is_empty()));
    let mut document = at.with(Shape::Map(entries));
    if let Some(mut own) = own {
        make_replacing(&mut own);
        merge(&mut document, own);
    }
    project.finish(&document, first.parse().expect("it is a workload's name"))
}

impl Project {
    fn workload(&mut self, name: Name, written_name: String, service: Node) -> Read<Node> {
        let mut keys = Table::of(service)?;
        let (deploy, own) = (keys.table("deploy")?, keys.table("x-berth")?);
        let (own, out) =
            (own.at.with(Shape::Map(own.left)), keys.at.holding(json!({ "app": self.name })));
        let mut service = Service { name, written_name, keys, deploy, own, out };
        let parts = [
            build::translate,
            conduct::translate,
            container::translate,
            contents::translate,
            resources::translate,
            ports::translate,
            mounts::translate,
        ];
        parts.iter().try_for_each(|part| part(self, &mut service))?;
        self.notes.finish(service.keys, "service")?;
        self.notes.finish(service.deploy, "deploy")?;
        // What Compose's own keys have put in these lists would otherwise be lost unnoticed.
        for key in ["files", "mounts", "volumes"] {
            service.own.get_mut(key).into_iter().for_each(|it| it.merging = Merging::Adds);
        }
        merge(&mut service.out, service.own);
        for key in ["files", "mounts", "volumes"] {
            if let Some(Node { shape: Shape::List(items), .. }) = service.out.get_mut(key) {
                let name = |it: &Node| {
                    it.get("path").or(it.get("name")).unwrap_or(it).to_json().to_string()
                };
                *items = last_of_each(std::mem::take(items), name);
            }
        }
        Ok(service.out)
    }

    fn finish(mut self, tree: &Node, first: Name) -> Read<(WorkloadFile, Preparations)> {
        let placed = |error: InvalidDocument| tree.locate(&error.place).refuse(error.cause);
        let mut document = Document::read(&tree.to_json()).map_err(placed)?;
        // Only a file that is missing is left as its `source`, and all else can be checked without it.
        let group = binds::attach_sources(&mut document, tree, &mut self.preparations)?
            .to_group()
            .map_err(placed)?;
        let Lookups { used, unset, .. } = self.lookups;
        if !unset.is_empty() {
            let names = Vec::from_iter(unset).join(", ");
            self.notes.add(format!("these variables are not set, and so are empty: {names}"));
        }
        self.preparations.notes = self.notes.into_lines();
        Ok((
            WorkloadFile { document: document.to_json(), group, first, used_variables: used },
            self.preparations,
        ))
    }
}
