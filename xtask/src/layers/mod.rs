//! Keeps imports pointing down. This file declares the layers, `source` finds the imports, and
//! `rules` judges them. Code under `#[cfg(test)]` and dev-dependencies may import anything.

mod rules;
mod source;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use crate::workspace::{Workspace, announce};
use rules::{Graph, Layers};
use source::Source;

const CORE: &str = "core/src/lib.rs";

/// The top-level modules of the core.
const CORE_MODULES: Layers = &[
    &["format"],
    &["model"],
    &["state", "keeper", "consensus"],
    &["rules"],
    &["wire"],
    &["leader", "agent", "edge"],
    &["server"],
    &["node"],
    &["testing"],
];

/// The crates of the workspace, by their folders.
const CRATES: Layers = &[
    &["core", "xtask"],
    &["recording"],
    &["shell-net/base", "shell-net/file", "sim"],
    &["shell-net/api", "shell-net/host", "shell-net/ingress"],
    &["shell-net"],
    &["shell-cli", "fuzz"],
    &["tests"],
];

/// A rule is a function of the tables that it uses, so `State` itself needs few methods.
const MAX_FILES_WITH_IMPL_STATE: usize = 10;

pub fn run(workspace: &Workspace) -> Result<()> {
    announce("layers");
    let read = |path: &Path| fs::read_to_string(workspace.root.join(path));
    let targets = workspace.packages.iter().flat_map(|package| &package.targets);
    let roots = BTreeSet::from_iter(targets.map(|target| workspace.relative(&target.src_path)));
    ensure!(roots.contains(Path::new(CORE)), "no crate of the workspace has its root at {CORE}");

    let mut faults = rules::against_layers(&crates(workspace), CRATES);
    for &root in &roots {
        let source = Source::read(root, &read)?;
        faults.extend(rules::hidden_imports(&source));
        faults.extend(rules::circles(&source.modules));
        if root == Path::new(CORE) {
            faults.extend(rules::against_layers(&source.modules, CORE_MODULES));
            faults.extend(rules::scattered_state(&source, MAX_FILES_WITH_IMPL_STATE));
        }
    }
    faults.iter().for_each(|fault| println!("{fault}"));
    ensure!(faults.is_empty(), "{} fault(s). The layers are declared in {}", faults.len(), file!());
    println!("Imports point down in all {} crates.", roots.len());
    Ok(())
}

fn crates(workspace: &Workspace) -> Graph {
    let name = |path: &Path| workspace.relative(path).display().to_string();
    let mut graph = Graph::default();
    for package in &workspace.packages {
        let folder = name(package.manifest_path.parent().expect("a manifest is in a folder"));
        let ordinary = package.dependencies.iter().filter(|it| it.kind.as_deref() != Some("dev"));
        for path in ordinary.filter_map(|dependency| dependency.path.as_ref()) {
            graph.add_import(&folder, &name(path), name(&package.manifest_path));
        }
        graph.parts.insert(folder);
    }
    graph
}
