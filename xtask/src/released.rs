//! The last release's programs, built from git under `target/released/COMMIT`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::workspace::{Programs, Run, Workspace};

/// The last release, 0.1.0.
const COMMIT: &str = "271c0d24c597c75e49028d77fa1fa1cfbd7f072a";

#[derive(Default, clap::Args)]
pub struct Released {
    /// The last release's `berth`, with its other programs beside it [default: build them from git]
    #[arg(long, env = "BERTH_RELEASED", value_name = "PATH")]
    released: Option<PathBuf>,
}

impl Released {
    /// Finds or builds these programs. `flags` are for `cargo build`.
    pub fn programs(
        &self,
        workspace: &Workspace,
        names: &[&str],
        flags: &[&str],
    ) -> Result<Programs> {
        let Some(berth) = &self.released else { return build(workspace, names, flags) };
        let find = |&name: &&str| {
            let path = if name == "berth" { berth.clone() } else { berth.with_file_name(name) };
            let found = path.canonicalize();
            Ok((name.to_owned(), found.with_context(|| format!("cannot find {}", path.display()))?))
        };
        names.iter().map(find).collect::<Result<_>>().map(Programs)
    }
}

/// A file of the release's source.
pub fn file(workspace: &Workspace, path: &str) -> Result<String> {
    workspace.command("git").arg("show").arg(format!("{COMMIT}:{path}")).read()
}

/// The build shares this tree's compiled dependencies, which take most of the time.
fn build(workspace: &Workspace, names: &[&str], flags: &[&str]) -> Result<Programs> {
    let home = workspace.target_directory.join("released").join(COMMIT);
    if !home.try_exists()? {
        unpack(workspace, &home)?;
    }
    // The release has no example that is built. Asking for them turns on the features of the
    // dev-dependencies, so that each dependency is the one that the tests and benchmarks use.
    let mut cargo = workspace.cargo("build --locked --workspace --examples");
    // Cargo runs in this tree's root. In the release's it would read both trees' configurations,
    // join their `rustflags`, and so find no dependency that was built with the same flags.
    cargo.arg("--manifest-path").arg(home.join("source/Cargo.toml"));
    cargo.args(names.iter().flat_map(|name| ["--bin", name])).args(flags);
    // Cargo names a crate's artifacts by its path inside the workspace, which both trees have in
    // common, and by the path of the wrapper. So this one, which only runs rustc, keeps them apart.
    cargo.env("RUSTC_WORKSPACE_WRAPPER", home.join("env"));
    cargo.env("CARGO_BUILD_BUILD_DIR", &workspace.build_directory);
    cargo.arg("--target-dir").arg(home.join("target")).build()
}

/// `home` gets its name only when it is whole, so an interrupted run leaves nothing to trust.
fn unpack(workspace: &Workspace, home: &Path) -> Result<()> {
    let found = workspace.command("git").args(["cat-file", "-e", COMMIT]).output();
    ensure!(
        found.context("cannot run git")?.status.success(),
        "this checkout lacks the last release, commit {COMMIT}. In a shallow clone, run \
         `git fetch --unshallow`; or name the release's binary in BERTH_RELEASED"
    );
    let parent = home.parent().expect("it is in the target directory");
    fs::create_dir_all(parent).with_context(|| format!("cannot make {}", parent.display()))?;
    let draft = tempfile::tempdir_in(parent)?;
    let archive = draft.path().join("source.tar");
    let mut git = workspace.command("git");
    git.args(["archive", "--prefix=source/", "--output"]).arg(&archive).arg(COMMIT).read()?;
    workspace.command("tar").current_dir(&draft).arg("-xf").arg(&archive).read()?;
    fs::remove_file(archive)?;
    symlink("/usr/bin/env", draft.path().join("env"))?;
    fs::rename(draft.keep(), home).with_context(|| format!("cannot make {}", home.display()))
}
