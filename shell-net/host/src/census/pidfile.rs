//! Decides whether a pidfile names its service, and not a stranger that has been given the same
//! pid. It does if the process is older than the file and runs a program that the record names.

use std::ffi::OsStr;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use berth_base::clock;
use berth_core::model::{Found, Instant, Seen};
use procfs::process::Process;
use rustix::process::{Pid, test_kill_process};

use crate::os::process::{identify, parent_of, unless_gone};

const MAX_BYTES: u64 = 4096;
/// Some file systems keep times to the second.
const SLACK: Duration = Duration::from_secs(1);
/// The kernel cuts a process's name to this length.
const NAME_BYTES: usize = 15;
const SUPERVISORS: [&str; 6] =
    ["runsv", "s6-supervise", "supervise", "supervisord", "supervise-daemo", "monit"];

pub(super) fn look(path: &str, words: &[String]) -> anyhow::Result<Option<Seen>> {
    let file = match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => file.with_context(|| format!("cannot read {path}"))?,
    };
    ensure!(
        file.is_file() && file.len() <= MAX_BYTES,
        "{path} is not a pidfile, which is a regular file of at most {MAX_BYTES} bytes"
    );
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
    let doubt = |why| Ok(Some(Seen { found: None, warning: Some(why) }));
    let Some(word) = text.trim_start_matches('\u{feff}').split_whitespace().next() else {
        return Ok(None);
    };
    let Some(number) = word.parse().ok().filter(|&pid| pid > 1).and_then(Pid::from_raw) else {
        return doubt(format!("{path} does not begin with a service's pid"));
    };
    let pid = number.as_raw_pid() as u32;
    let (Some(found @ Found::Process { started, .. }), Some(process)) =
        (identify(pid)?, unless_gone(Process::new(pid as i32))?)
    else {
        return Ok(None);
    };
    let uptime = clock::now().monotonic.since(Instant::ZERO);
    let age =
        uptime.saturating_sub(Duration::from_millis(started * 1000 / procfs::ticks_per_second()));
    let is_older = SystemTime::now() - age <= file.modified()? + SLACK;
    let lineage = || std::iter::successors(Some(pid), |&pid| parent_of(pid));
    let name = name_of(pid);
    match (is_older, runs_one_of(&process, &name, words)) {
        (false, false) => Ok(None),
        (false, true) => doubt(format!(
            "process {pid} started after {path} was written: if it is the service, touch that file"
        )),
        (true, false) => doubt(format!(
            "{path} names process {pid}, which runs {name:?}: if it is the service, give that as the pidfile's `program`"
        )),
        _ if pid == std::process::id() || lineage().any(|it| name_of(it) == "berth-keeper") => {
            doubt(format!("{path} names process {pid}, which Berth runs already"))
        }
        _ if test_kill_process(number).is_err() => {
            doubt(format!("this node has no right to signal process {pid}: run it as root"))
        }
        (true, true) => Ok(Some(Seen { found: Some(found), warning: supervisor(&process) })),
    }
}

fn name_of(pid: u32) -> String {
    Process::new(pid as i32).and_then(|it| it.stat()).map(|stat| stat.comm).unwrap_or_default()
}

/// Whether the process runs a program that one of the words names. A word may be a whole line for a
/// shell, as in `sh -c "exec ./serve"`.
fn runs_one_of(process: &Process, name: &str, words: &[String]) -> bool {
    let first = process.cmdline().unwrap_or_default().into_iter().next().unwrap_or_default();
    let paths = [process.exe().unwrap_or_default(), first.into()];
    let parts = words
        .iter()
        .flat_map(|word| word.split(|c: char| c.is_whitespace() || ";&|'\"".contains(c)));
    parts.filter_map(|part| Path::new(part).file_name().and_then(OsStr::to_str)).any(|program| {
        program == name
            || (name.len() == NAME_BYTES && program.starts_with(name))
            || paths.iter().any(|path| path.ends_with(program))
    })
}

fn supervisor(process: &Process) -> Option<String> {
    let unit = |process: &Process| {
        systemd_unit(process.cgroups().ok()?.0.iter().map(|it| it.pathname.as_str()))
    };
    let own = Process::myself().ok().and_then(|node| unit(&node));
    if let Some(unit) = unit(process).filter(|unit| Some(unit) != own.as_ref()) {
        return Some(format!("systemd may restart it too: give {unit} Restart=no, and disable it"));
    }
    let parent = name_of(parent_of(process.pid as u32)?);
    SUPERVISORS
        .contains(&parent.as_str())
        .then(|| format!("{parent} would restart it too: turn that off"))
}

fn systemd_unit<'a>(cgroups: impl Iterator<Item = &'a str>) -> Option<String> {
    cgroups
        .filter_map(|path| path.rsplit('/').next())
        .find(|it| it.ends_with(".service"))
        .map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pidfile_counts_only_if_its_process_is_older_and_runs_the_program() {
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        let look = |text: &str, hours, program: &str| {
            fs::write(&file, text).unwrap();
            file.as_file().set_modified(SystemTime::now() - Duration::from_hours(hours)).unwrap();
            let seen = look(file.path().to_str().unwrap(), &[program.to_owned()]).unwrap();
            seen.map_or("absent", |seen| seen.found.map_or("doubted", |_| "found"))
        };
        let pid = format!("\u{feff} {}\r\n/var/lib/data\r\n", child.id());
        assert_eq!(look(&pid, 0, "cd /; exec /bin/sleep 60"), "found");
        assert_eq!([look(&pid, 1, "sleep"), look(&pid, 0, "nginx")], ["doubted"; 2]);
        assert_eq!(
            [look("1", 0, "init"), look("-1", 0, "sleep"), look("soon", 0, "sleep")],
            ["doubted"; 3]
        );
        assert_eq!([look(&pid, 1, "nginx"), look("", 0, "sleep")], ["absent"; 2]);
        let found = identify(child.id()).unwrap().unwrap();
        let Found::Process { pid: number, started, boot } = found else { panic!() };
        let earlier = Found::Process { pid: number, started: started - 1, boot };
        assert_eq!(
            [found, earlier].map(|it| crate::os::process::open_pidfd(&it).unwrap().is_some()),
            [true, false]
        );
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(look(&pid, 0, "sleep"), "absent");
    }

    #[test]
    fn a_pidfile_is_only_so_large() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let [at, past] = [4096, 4097].map(|bytes| {
            fs::write(&file, " ".repeat(bytes)).unwrap();
            look(file.path().to_str().unwrap(), &[])
        });
        assert!(at.is_ok() && past.is_err_and(|error| error.to_string().contains("4096 bytes")));
    }

    #[test]
    fn a_service_of_systemd_is_told_from_a_login_session() {
        assert_eq!(
            systemd_unit(["/", "/system.slice/db.service"].into_iter()).unwrap(),
            "db.service"
        );
        assert_eq!(
            systemd_unit(["/user.slice/user@0.service/app.slice/term.scope"].into_iter()),
            None
        );
    }
}
