//! Opening the dashboard in the user's browser. Any user can read a command line, so the browser is
//! given a private file that leads on to the address with the token.

use std::env;
use std::io::{self, IsTerminal, Write};
use std::process::Stdio;

use anyhow::Context;
use maud::{DOCTYPE, html};
use tempfile::NamedTempFile;
use tokio::process::Command;

pub(super) fn is_at_hand() -> bool {
    let is_set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
    io::stdout().is_terminal() && (is_set("DISPLAY") || is_set("WAYLAND_DISPLAY"))
}

/// Opens a browser at the address. The returned file is removed when it is dropped.
pub(super) fn open(url: &str) -> anyhow::Result<NamedTempFile> {
    let page = html! {
        (DOCTYPE)
        meta http-equiv="refresh" content={ "0;url=" (url) };
        title { "Berth" }
        a href=(url) { "Open the dashboard" }
    };
    let mut file = tempfile::Builder::new().prefix("berth-ui-").suffix(".html").tempfile()?;
    file.write_all(page.0.as_bytes())?;
    let mut command = Command::new("xdg-open");
    command.arg(file.path()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // Ctrl-C must not end a browser that this starts.
    command.process_group(0).spawn().context("cannot run xdg-open")?;
    Ok(file)
}
