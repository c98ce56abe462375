//! Running a tool of the machine to its end.

use std::process::Command;

use anyhow::{Context, ensure};

/// Returns what the program printed.
pub(crate) fn run(command: &mut Command) -> anyhow::Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().with_context(|| format!("cannot run {program}"))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{program} failed: {}",
        Vec::from_iter(complaint.split_whitespace()).join(" ")
    );
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}
