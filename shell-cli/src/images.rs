//! The images of this machine's engine: building them, and sending them to the nodes. That is left to
//! the `docker` command, which knows the user's context, builder and credentials.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::AsRawFd;
use std::process::Stdio;

use anyhow::{Context, ensure};
use berth_api::client::{Client, ClientError};
use berth_api::images::{Image, PushedImage};
use berth_file::compose::Build;
use indicatif::{ProgressBar, ProgressFinish};
use tokio::process::Command;

use crate::failure::Failure;
use crate::output::{self, printable};
use crate::wait::SPINNER_TICK;

const NO_DOCKER: &str = "cannot run docker, which builds and sends images";

pub(crate) async fn build(
    Build { image, flags, context, inline, variables }: &Build,
) -> anyhow::Result<()> {
    output::note(printable(&format!("Building {image}")));
    let mut command = docker(&["build", &format!("--tag={image}")]);
    // An attestation has the time of its build, and would make each apply a new revision.
    command
        .args(flags)
        .envs(variables)
        .env("BUILDX_NO_DEFAULT_ATTESTATIONS", "1")
        .stdout(io::stderr());
    if let Some(text) = inline {
        let mut file = tempfile::tempfile()?;
        file.write_all(text.as_bytes()).and_then(|()| file.rewind())?;
        command.arg("--file=-").stdin(file);
    }
    let status = command.args(["--", context]).status().await.context(NO_DOCKER)?;
    ensure!(status.success(), "the build of {image} failed, and nothing was sent");
    Ok(())
}

/// It is uploaded only if no node has it.
pub(crate) async fn push(client: &mut Client, name: &str) -> Result<PushedImage, Failure> {
    let id = answer(&["image", "inspect", "--format={{.Id}}", "--", name], Stdio::piped()).await?;
    let mut image = Image { name: name.to_owned(), id };
    let bar = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    bar.set_message(printable(&format!("Sending {name} to the nodes")));
    bar.enable_steady_tick(SPINNER_TICK);
    let pushed = match client.push_image(&image).await {
        Err(ClientError::Refused(refusal)) if refusal.problem.code == "image_not_found" => {
            let archive = save(&image.id).await?;
            let path = format!("/proc/self/fd/{}", archive.as_raw_fd());
            image.id = client.load_image(path.as_ref()).await?.id;
            client.push_image(&image).await?
        }
        other => other?,
    };
    drop(bar);
    for (node, cause) in &pushed.lacking {
        output::warn(&format!(
            "{node} did not get {name}, and tries again when it needs it: {cause}"
        ));
    }
    Ok(pushed)
}

/// The archive has no name, so nothing is left if this process is killed.
async fn save(id: &str) -> anyhow::Result<File> {
    // /tmp is often in memory, and an image may be larger than that.
    let archive = tempfile::tempfile_in("/var/tmp").or_else(|_| tempfile::tempfile());
    let archive = archive.context("cannot make a temporary file")?;
    answer(&["image", "save", "--", id], archive.try_clone()?.into()).await?;
    Ok(archive)
}

fn docker(words: &[&str]) -> Command {
    let mut command = Command::new("docker");
    command.args(words).stdin(Stdio::null()).kill_on_drop(true);
    command
}

async fn answer(words: &[&str], output: Stdio) -> anyhow::Result<String> {
    let started = docker(words).stdout(output).stderr(Stdio::piped()).spawn().context(NO_DOCKER)?;
    let said = started.wait_with_output().await?;
    ensure!(said.status.success(), "docker says: {}", String::from_utf8_lossy(&said.stderr).trim());
    Ok(String::from_utf8_lossy(&said.stdout).trim().to_owned())
}
