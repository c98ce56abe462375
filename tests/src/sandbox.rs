//! A temporary directory that stands for a user's whole machine: home, working directory and all.
//! Whatever is started in it inherits that working directory, which is how it is found again.

use std::cell::{Cell, RefCell};
use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Instant;

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::disk::Disk;
use crate::process::{Output, Process};
use crate::waiting::{PATIENCE, POLL_INTERVAL};

/// Below the range from which the kernel hands out ports.
const FIRST_PORT: u16 = 21_000;
const SHOWN_LINES: usize = 80;

/// The binary that Cargo built, with the helper programs beside it. Only a test or a benchmark is
/// told its path.
#[derive(Clone, Copy)]
pub struct Berth(pub &'static str);

pub struct Sandbox {
    berth: Berth,
    installed: PathBuf,
    dir: TempDir,
    /// A loopback address of its own, so that a port stays free while its node is down.
    ip: Ipv4Addr,
    next_port: Cell<u16>,
    runs: Cell<u32>,
    /// The output to show if the test fails.
    background: RefCell<Vec<PathBuf>>,
    disks: RefCell<Vec<Disk>>,
}

impl Berth {
    /// The binary under test: the one that `BERTH_BINARY` names, or else Cargo's.
    pub fn binary(self) -> PathBuf {
        let path = std::env::var_os("BERTH_BINARY").map_or(self.0.into(), PathBuf::from);
        path.canonicalize().unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    pub fn sandbox(self) -> Sandbox {
        static SANDBOXES: AtomicU8 = AtomicU8::new(0);
        let [.., high, low] = std::process::id().to_be_bytes();
        let host = SANDBOXES.fetch_add(1, Ordering::Relaxed) % 250 + 2;
        let root = std::env::temp_dir().canonicalize().unwrap();
        let dir = TempDir::with_prefix_in("berth-test-", root).unwrap();
        fs::create_dir(dir.path().join("output")).unwrap();
        Sandbox {
            berth: self,
            installed: self.binary(),
            dir,
            ip: Ipv4Addr::new(127, high, low, host),
            next_port: Cell::new(FIRST_PORT),
            runs: Cell::new(0),
            background: RefCell::default(),
            disks: RefCell::default(),
        }
    }
}

impl Sandbox {
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// Makes this directory, on a disk of its own.
    pub fn mount_disk(&self, name: &str) -> Disk {
        let disk = Disk::mount(self.path(name));
        self.disks.borrow_mut().push(disk.clone());
        disk
    }

    /// From now on `berth` is a copy of itself. Returns where that is.
    pub fn install_new_binary(&mut self) -> PathBuf {
        let path = self.path("new-berth");
        // A child of another thread could inherit a descriptor of our own, and keep the copy busy.
        crate::process::output_of(Command::new("cp").arg(&self.installed).arg(&path));
        self.install(&path);
        path
    }

    /// From now on `berth` is this binary, for nodes and clients alike.
    pub fn install(&mut self, binary: &Path) {
        self.installed = binary.to_owned();
    }

    /// Free for both TCP and UDP.
    pub fn free_address(&self) -> SocketAddr {
        loop {
            let address = (self.ip, self.next_port.replace(self.next_port.get() + 1)).into();
            if TcpListener::bind(address).is_ok() && UdpSocket::bind(address).is_ok() {
                return address;
            }
        }
    }

    /// Runs `berth` to its end.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Output {
        self.finish(self.command(&[]).args(arguments))
    }

    #[track_caller]
    pub(crate) fn finish(&self, command: &mut Command) -> Output {
        Process::spawn(command, &self.output_stem("command")).wait()
    }

    /// Leaves a command running. If the test fails, its output is shown under `label`.
    pub fn spawn(&self, label: &str, command: &mut Command) -> Process {
        let stem = self.output_stem(label);
        self.background.borrow_mut().push(stem.clone());
        Process::spawn(command, &stem)
    }

    /// The same, for one of very many: it overwrites the output of the last with its `label`, and
    /// its own is not shown.
    pub fn spawn_again(&self, label: &str, command: &mut Command) -> Process {
        Process::spawn(command, &self.path(&format!("output/{label}")))
    }

    /// `berth`, started by way of the words of `wrapper`, if there are any.
    pub fn command(&self, wrapper: &[&str]) -> Command {
        let mut words = wrapper.iter().map(Path::new).chain([self.installed.as_path()]);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(&self.dir).env_clear().stdin(Stdio::null());
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("RUST_BACKTRACE", "1");
        // The machine's own engine would ask a registry for an image that it lacks.
        command.env("BERTH_NODE_CONTAINER_SOCKET", self.path("no-engine.sock"));
        command.envs(["HOME", "TMPDIR", "XDG_RUNTIME_DIR"].map(|name| (name, self.dir.path())));
        command
    }

    /// Every live process that was started in here, with its command line.
    pub fn processes(&self) -> Vec<(Pid, String)> {
        let ours = |entry: fs::DirEntry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            fs::read_link(entry.path().join("cwd"))
                .ok()
                .filter(|cwd| cwd.starts_with(&self.dir))?;
            Some((pid, fs::read_to_string(entry.path().join("cmdline")).ok()?.replace('\0', " ")))
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(ours).collect()
    }

    /// Those that have this text in their command line.
    pub fn processes_with(&self, text: &str) -> Vec<(Pid, String)> {
        self.processes().into_iter().filter(|(_, line)| line.contains(text)).collect()
    }

    pub fn has_process(&self, pid: Pid) -> bool {
        self.processes().iter().any(|(ours, _)| *ours == pid)
    }

    /// Refuses a pid that was not started in here.
    #[track_caller]
    pub fn signal(&self, pid: Pid, signal: Signal) {
        assert!(self.has_process(pid), "{pid:?} is not ours");
        kill_process(pid, signal).unwrap();
    }

    pub fn helper(&self, name: &str) -> PathBuf {
        Path::new(self.berth.0).with_file_name(name)
    }

    fn output_stem(&self, label: &str) -> PathBuf {
        self.path(&format!("output/{}-{label}", self.runs.replace(self.runs.get() + 1)))
    }

    fn show_output(&self) {
        for stem in self.background.borrow().iter() {
            let read = |ending| fs::read_to_string(stem.with_added_extension(ending));
            let text = read("out").unwrap_or_default() + &read("err").unwrap_or_default();
            let lines: Vec<_> = text.lines().collect();
            let last = &lines[lines.len().saturating_sub(SHOWN_LINES)..];
            eprintln!("---- {} ----\n{}", stem.file_name().unwrap().display(), last.join("\n"));
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.show_output();
        }
        let start = Instant::now();
        while let left @ [_, ..] = &self.processes()[..]
            && start.elapsed() < PATIENCE
        {
            left.iter().for_each(|&(pid, _)| _ = kill_process(pid, Signal::KILL));
            std::thread::sleep(POLL_INTERVAL);
        }
        // A node that is killed leaves its instances' secret files in memory.
        let entries =
            |dir: PathBuf| fs::read_dir(dir).into_iter().flatten().flatten().map(|it| it.path());
        let epochs = entries(self.path("")).flat_map(|node| entries(node.join("instances")));
        let memories = epochs.filter_map(|epoch| fs::read_to_string(epoch.join("memory")).ok());
        let is_an_epochs =
            |path: &String| path.starts_with("/dev/shm/berth") && path.contains("/berth-");
        memories.filter(is_an_epochs).for_each(|memory| _ = fs::remove_dir_all(memory));
        self.disks.borrow().iter().for_each(Disk::unmount);
    }
}
