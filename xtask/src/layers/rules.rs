//! The rules. Each returns its faults as sentences that say where to look.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use super::source::Source;

/// Lowest first. A part may import only from the layers before its own.
pub type Layers = &'static [&'static [&'static str]];

/// Which modules of a crate import which, or which crates of the workspace.
#[derive(Default)]
pub struct Graph {
    pub parts: BTreeSet<String>,
    /// For each importer and what it imports, the first place where it does so.
    pub imports: BTreeMap<(String, String), String>,
}

impl Graph {
    pub fn add_import(&mut self, from: &str, to: &str, place: String) {
        if from != to {
            self.imports.entry((from.to_owned(), to.to_owned())).or_insert(place);
        }
    }

    /// All that `start` imports, directly or through others.
    fn reach<'a>(&'a self, start: &'a str) -> BTreeSet<&'a str> {
        let (mut reached, mut left) = (BTreeSet::new(), vec![start]);
        while let Some(part) = left.pop() {
            let next = self.imports.keys().filter(|(from, _)| from == part);
            left.extend(next.map(|(_, to)| to.as_str()).filter(|to| reached.insert(*to)));
        }
        reached
    }
}

/// One fault for each set of parts that all reach each other.
pub fn circles(graph: &Graph) -> Vec<String> {
    let reach = BTreeMap::from_iter(graph.parts.iter().map(|it| (it.as_str(), graph.reach(it))));
    let circle_of = |part: &str| {
        let leads_back = |other: &&str| reach.get(other).is_some_and(|it| it.contains(part));
        Vec::from_iter(reach[part].iter().copied().filter(leads_back))
    };
    let circles = BTreeSet::from_iter(graph.parts.iter().map(|part| circle_of(part)));
    let describe = |circle: Vec<&str>| {
        let mut fault = format!("{} import each other in a circle:", circle.join(", "));
        for ((from, to), place) in &graph.imports {
            if circle.contains(&from.as_str()) && circle.contains(&to.as_str()) {
                write!(fault, "\n  {place}: {from} imports {to}").expect("a string takes all");
            }
        }
        fault
    };
    circles.into_iter().filter(|circle| !circle.is_empty()).map(describe).collect()
}

/// The layers must name exactly the parts that exist, so that they stay a true picture.
pub fn against_layers(graph: &Graph, layers: Layers) -> Vec<String> {
    let height = |part: &str| layers.iter().position(|layer| layer.contains(&part));
    let unplaced = graph.parts.iter().filter(|part| height(part).is_none());
    let mut faults = Vec::from_iter(unplaced.map(|part| format!("{part} is in no layer")));
    let gone = layers.iter().copied().flatten().filter(|part| !graph.parts.contains(**part));
    faults.extend(gone.map(|part| format!("{part} is in a layer, and does not exist")));
    for ((from, to), place) in &graph.imports {
        if height(from).zip(height(to)).is_some_and(|(from, to)| to >= from) {
            faults.push(format!("{place}: {from} imports {to}, which is not below it"));
        }
    }
    faults
}

pub fn hidden_imports(source: &Source) -> Vec<String> {
    let describe =
        |place| format!("{place}: a glob through the crate's root hides what is imported");
    source.root_globs.iter().map(describe).collect()
}

pub fn scattered_state(source: &Source, max_files: usize) -> Option<String> {
    let files = Vec::from_iter(source.impl_state.iter().map(|file| file.display().to_string()));
    (files.len() > max_files).then(|| {
        let (count, files) = (files.len(), files.join("\n  "));
        format!("`impl State` is in {count} files, and may be in {max_files}:\n  {files}")
    })
}
