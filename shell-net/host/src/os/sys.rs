//! The system calls that no safe crate offers. All of this crate's `unsafe` is here.

use std::ffi::{CStr, CString};
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::process::Command;
use std::{fs, io, ptr};

use linux_raw_sys::loop_device;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, Signal, WaitOptions};
use rustix::time::Itimerspec;
use tokio::io::unix::AsyncFd;

use super::channel::Channel;

/// SIGCHLD, SIGHUP, SIGINT and SIGTERM, blocked and read from a file. The threads and processes
/// that the caller starts have them blocked too.
pub(crate) struct Signals(OwnedFd);

impl Signals {
    pub fn block() -> io::Result<Self> {
        let set = signal_set(&[libc::SIGCHLD, libc::SIGHUP, libc::SIGINT, libc::SIGTERM]);
        // SAFETY: `set` is initialised, no handler is installed, and the descriptor is new.
        unsafe {
            // If SIGCHLD was inherited as ignored, the kernel would discard every exit status.
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            check(libc::sigprocmask(libc::SIG_BLOCK, &set, ptr::null_mut()))?;
            let fd = check(libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?;
            Ok(Self(OwnedFd::from_raw_fd(fd)))
        }
    }

    pub fn next(&self) -> Option<Signal> {
        let mut info = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut info).ok()?;
        Signal::from_named_raw(i32::from_ne_bytes(*info.first_chunk()?))
    }

    /// Waits for a signal. Returns `None` once `other` can be read and no signal is pending.
    pub fn wait(&self, other: Option<BorrowedFd>) -> Option<Signal> {
        let files = [self.as_fd()].into_iter().chain(other);
        let mut files = Vec::from_iter(files.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        loop {
            let signal = self.next();
            if signal.is_some() || files.get(1).is_some_and(|other| !other.revents().is_empty()) {
                return signal;
            }
            poll(&mut files, None).ok();
        }
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// A timer with which the kernel SIGKILLs this process, even while it is stopped.
pub(crate) struct SelfKill(libc::timer_t);

impl SelfKill {
    pub fn new() -> io::Result<Self> {
        // SAFETY: all zeroes are a valid `sigevent`, and `timer` is read only once it is written.
        unsafe {
            let mut event: libc::sigevent = mem::zeroed();
            event.sigev_notify = libc::SIGEV_SIGNAL;
            event.sigev_signo = libc::SIGKILL;
            let mut timer = MaybeUninit::uninit();
            check(libc::timer_create(libc::CLOCK_BOOTTIME, &mut event, timer.as_mut_ptr()))?;
            Ok(Self(timer.assume_init()))
        }
    }

    pub fn set(&self, at: Itimerspec) -> io::Result<()> {
        // SAFETY: all zeroes are a valid `itimerspec`, and the timer is never deleted.
        unsafe {
            let mut setting: libc::itimerspec = mem::zeroed();
            setting.it_value.tv_sec = at.it_value.tv_sec as _;
            setting.it_value.tv_nsec = at.it_value.tv_nsec as _;
            check(libc::timer_settime(self.0, libc::TIMER_ABSTIME, &setting, ptr::null_mut()))?;
        }
        Ok(())
    }
}

/// Whether a node started this process as its keeper. It allocates nothing.
pub fn is_keeper() -> bool {
    // SAFETY: nothing in Berth changes its own environment.
    !unsafe { libc::getenv(super::isolation::VARIABLE.as_ptr()) }.is_null()
}

/// Whether something, such as NTP, keeps the wall clock right.
pub(crate) fn clock_is_synchronised() -> bool {
    // SAFETY: zeroes are a valid `timex`, and with no `modes` the call only reads.
    let state = unsafe { libc::adjtimex(&mut std::mem::zeroed()) };
    ![-1, libc::TIME_ERROR].contains(&state)
}

/// Runs `child` in a copy of this process, in which `kept` are the only open files and the standard
/// streams are /dev/null. The child may allocate, but must take no other lock.
pub(crate) fn fork(kept: &[BorrowedFd], child: impl FnOnce() -> bool) -> io::Result<()> {
    // SAFETY: libc's `fork` leaves the allocator usable, and the child never returns from here.
    if check(unsafe { libc::fork() })? == 0 {
        exit_with(|| silence_stdio().is_ok() && close_files(kept).is_ok() && child());
    }
    Ok(())
}

/// Runs `child` in a copy of this process, made with these `CLONE_*` flags. If the caller has other
/// threads, the child must make system calls only.
pub(crate) fn clone(flags: libc::c_int, child: impl FnOnce() -> bool) -> io::Result<Pid> {
    assert_eq!(flags & (libc::CLONE_VM | libc::CLONE_FILES), 0);
    let flags = (flags | libc::SIGCHLD) as libc::c_ulong;
    let (first, second) = if cfg!(target_arch = "s390x") { (0, flags) } else { (flags, 0) };
    // SAFETY: with no new stack and no shared memory this is a fork, and the child never returns.
    let pid = unsafe { libc::syscall(libc::SYS_clone, first, second, 0usize, 0usize, 0usize) };
    Pid::from_raw(check(pid as i32)?).map_or_else(|| exit_with(child), Ok)
}

/// Closes all but the standard streams and `kept`. The process must use no other file afterwards.
pub(crate) fn close_files(kept: &[BorrowedFd]) -> io::Result<()> {
    let number = |entry: io::Result<fs::DirEntry>| entry.ok()?.file_name().to_str()?.parse().ok();
    let open: Vec<RawFd> = fs::read_dir("/proc/self/fd")?.filter_map(number).collect();
    let is_kept = |fd| kept.iter().any(|kept| kept.as_raw_fd() == fd);
    for fd in open.into_iter().filter(|&fd| fd > libc::STDERR_FILENO && !is_kept(fd)) {
        // SAFETY: the descriptor is inherited, or its owner is in a frame that is never returned to.
        unsafe { libc::close(fd) };
    }
    Ok(())
}

/// Serialises an open file, through serde's `with`, as a number that still stands for the file
/// after an exec.
pub(crate) mod carried {
    use rustix::io::{FdFlags, fcntl_setfd};
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    use super::*;

    pub fn keep_open(file: BorrowedFd) -> io::Result<RawFd> {
        fcntl_setfd(file, FdFlags::empty())?;
        Ok(file.as_raw_fd())
    }

    /// Takes ownership of a file whose number `keep_open` gave before this program's exec.
    pub fn claim(number: RawFd) -> io::Result<OwnedFd> {
        // SAFETY: `fcntl` with `F_GETFD` touches no memory.
        if check(unsafe { libc::fcntl(number, libc::F_GETFD) })? != 0 {
            return Err(io::Error::other("the file has an owner"));
        }
        // SAFETY: the descriptor is open and has no owner, since every owned file is closed on
        // exec.
        let file = unsafe { OwnedFd::from_raw_fd(number) };
        fcntl_setfd(&file, FdFlags::CLOEXEC)?;
        Ok(file)
    }

    pub fn serialize<S: Serializer>(file: &impl AsFd, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_i32(keep_open(file.as_fd()).map_err(ser::Error::custom)?)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: From<OwnedFd>>(
        from: D,
    ) -> Result<T, D::Error> {
        claim(RawFd::deserialize(from)?).map(T::from).map_err(de::Error::custom)
    }
}

/// Serialises an optional pid, through serde's `with`.
pub(crate) mod pid {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::Pid;

    pub fn serialize<S: Serializer>(pid: &Option<Pid>, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_i32(Pid::as_raw(*pid))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Pid>, D::Error> {
        i32::deserialize(from).map(Pid::from_raw)
    }
}

pub(crate) fn watch_file(file: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the `OwnedFd` owns its descriptor, and nothing replaces it.
    Ok(unsafe { AsyncFd::register(file) }?)
}

pub(crate) fn watch_channel(channel: Channel) -> io::Result<AsyncFd<Channel>> {
    // SAFETY: the channel owns its descriptor, and nothing replaces it.
    Ok(unsafe { AsyncFd::register(channel) }?)
}

/// Sends a signal by its number. Unlike a [`Signal`], the number may be that of a real-time signal.
pub(crate) fn kill(process: Pid, signal: libc::c_int) {
    // SAFETY: `kill` touches no memory, and the signal goes to another program.
    unsafe { libc::kill(process.as_raw_pid(), signal) };
}

/// Has the kernel reap this process's children, the orphans that it is left included.
pub(crate) fn discard_children() {
    // SAFETY: ignoring a signal installs no handler.
    unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
}

/// Why a traced thread waits for its tracer.
#[derive(Clone, Copy)]
pub(crate) enum Pause {
    /// It is about to get this signal.
    Signal(i32),
    /// Its process has been stopped, and must stay so until SIGCONT.
    Stopped,
    Other,
}

/// Has the calling thread trace this process and its later threads, which are killed if it ends.
pub(crate) fn seize(pid: Pid) -> io::Result<()> {
    let options = (libc::PTRACE_O_EXITKILL | libc::PTRACE_O_TRACECLONE) as usize;
    // SAFETY: this request reads and writes no memory.
    match unsafe { libc::ptrace(libc::PTRACE_SEIZE, pid.as_raw_pid(), 0_usize, options) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// Waits until a thread that the calling one traces pauses. Returns `None` once there is none.
pub(crate) fn next_pause() -> Option<(Pid, Pause)> {
    let own = WaitOptions::from_bits_retain((libc::__WALL | libc::__WNOTHREAD) as u32);
    loop {
        let (thread, status) = rustix::io::retry_on_intr(|| rustix::process::wait(own)).ok()??;
        let Some(signal) = status.stopping_signal() else { continue };
        return Some(match status.as_raw() >> 16 {
            0 => (thread, Pause::Signal(signal)),
            libc::PTRACE_EVENT_STOP if signal != libc::SIGTRAP => (thread, Pause::Stopped),
            _ => (thread, Pause::Other),
        });
    }
}

/// Lets a paused thread do what it would have done untraced. It may have been killed meanwhile.
pub(crate) fn resume(thread: Pid, pause: Pause) {
    let (request, signal) = match pause {
        Pause::Signal(signal) => (libc::PTRACE_CONT, signal as usize),
        Pause::Stopped => (libc::PTRACE_LISTEN, 0),
        Pause::Other => (libc::PTRACE_CONT, 0),
    };
    // SAFETY: these requests read and write no memory.
    unsafe { libc::ptrace(request, thread.as_raw_pid(), 0_usize, signal) };
}

/// Returns the paths by which the dynamic loader found itself and each library.
pub(crate) fn loaded_libraries() -> Vec<String> {
    unsafe extern "C" fn note(
        info: *mut libc::dl_phdr_info,
        _: usize,
        all: *mut libc::c_void,
    ) -> libc::c_int {
        // SAFETY: the loader gives a valid entry with a terminated name, and `all` is the vector below.
        let (name, all) =
            unsafe { (CStr::from_ptr((*info).dlpi_name), &mut *all.cast::<Vec<String>>()) };
        all.push(name.to_string_lossy().into_owned());
        0
    }
    let mut all = Vec::<String>::new();
    // SAFETY: `note` is called only until this returns.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut all).cast()) };
    // The first entry is the program itself, and the kernel's vDSO has no path.
    all.into_iter().skip(1).filter(|name| name.starts_with('/')).collect()
}

/// Sends one frame of this EtherType to every host on an Ethernet link.
pub(crate) fn broadcast(interface: u32, ether_type: u16, payload: &[u8]) -> io::Result<()> {
    let socket = socket2::Socket::new(socket2::Domain::PACKET, socket2::Type::DGRAM, None)?;
    let everyone = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: ether_type.to_be(),
        sll_ifindex: interface as i32,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 6,
        sll_addr: [0xff; 8],
    };
    let (to, length) = ((&raw const everyone).cast(), size_of_val(&everyone) as libc::socklen_t);
    // SAFETY: both pointers are valid for the lengths that go with them.
    let sent = unsafe {
        libc::sendto(socket.as_raw_fd(), payload.as_ptr().cast(), payload.len(), 0, to, length)
    };
    check(sent as libc::c_int).map(drop)
}

/// Makes the command the leader of a new session, with the limit on open files that this process
/// was started with.
pub(crate) fn in_own_session(command: &mut Command) {
    let files = berth_base::open_files::original_limit();
    let prepare = move || {
        rustix::process::setsid()?;
        Ok(rustix::process::setrlimit(rustix::process::Resource::Nofile, files)?)
    };
    // SAFETY: the closure makes only two system calls.
    unsafe { command.pre_exec(prepare) };
}

/// Has the command call `prepare` just before its exec, and then gives it default signal state. The
/// calling process must have one thread.
pub(crate) fn as_workload(
    command: &mut Command,
    prepare: impl Fn() -> io::Result<()> + Send + Sync + 'static,
) {
    let (none, last) = (signal_set(&[]), libc::SIGRTMAX());
    let prepare = move || {
        prepare()?;
        (1..=last).for_each(|signal| reset_signal(signal, last));
        // SAFETY: `none` is initialised.
        check(unsafe { libc::sigprocmask(libc::SIG_SETMASK, &none, ptr::null_mut()) }).map(drop)
    };
    // SAFETY: the parent has no other thread that could hold a lock.
    unsafe { command.pre_exec(prepare) };
}

/// Restores a signal's default action by a raw system call, because libc refuses to touch the
/// signals that it keeps for itself, and its `posix_spawn` leaves those ignored in every
/// descendant.
fn reset_signal(signal: libc::c_int, last: libc::c_int) {
    let (default, set_bytes) = ([0u64; 8], (last as usize).div_ceil(8));
    // SAFETY: all zeroes mean SIG_DFL, and are more than any kernel's `sigaction` takes.
    unsafe { libc::syscall(libc::SYS_rt_sigaction, signal, default.as_ptr(), 0usize, set_bytes) };
}

fn silence_stdio() -> io::Result<()> {
    let null = fs::File::options().read(true).write(true).open("/dev/null")?;
    for stream in libc::STDIN_FILENO..=libc::STDERR_FILENO {
        // SAFETY: the standard streams have no owner, and stay open.
        check(unsafe { libc::dup2(null.as_raw_fd(), stream) })?;
    }
    Ok(())
}

/// A child must not unwind into the frames that it copied from its parent.
fn exit_with(body: impl FnOnce() -> bool) -> ! {
    let succeeded = panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or(false);
    // SAFETY: `_exit` runs no handler and touches no memory.
    unsafe { libc::_exit(if succeeded { 0 } else { 1 }) }
}

fn signal_set(signals: &[libc::c_int]) -> libc::sigset_t {
    // SAFETY: all zeroes are a valid `sigset_t`, and both calls write only to it.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        signals.iter().for_each(|&signal| _ = libc::sigaddset(&mut set, signal));
        set
    }
}

fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Makes the mount at this path read-only, with all that are within it. Before Linux 5.12 it does nothing.
pub(crate) fn make_mounts_read_only(path: &Path) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_encoded_bytes())?;
    let attr = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    let (call, size) = (libc::SYS_mount_setattr, size_of_val(&attr));
    // SAFETY: the kernel only reads the path and the attributes, and both outlive the call.
    let result = unsafe {
        libc::syscall(
            call,
            libc::AT_FDCWD,
            path.as_ptr(),
            libc::AT_RECURSIVE,
            &raw const attr,
            size,
        )
    };
    match check(result as i32) {
        Err(error) if error.raw_os_error() != Some(libc::ENOSYS) => Err(error),
        _ => Ok(()),
    }
}

/// Gives the calling thread its own of what these `CLONE_*` flags name.
pub(crate) fn unshare(flags: libc::c_int) -> io::Result<()> {
    assert_eq!(flags & libc::CLONE_FILES, 0);
    // SAFETY: the table of open files stays shared, so every descriptor stays valid in every thread.
    check(unsafe { libc::unshare(flags) }).map(drop)
}

/// Brings up the loopback interface of the calling thread's network.
pub(crate) fn raise_loopback() -> io::Result<()> {
    let socket = std::os::unix::net::UnixDatagram::unbound()?;
    // SAFETY: all zeroes are a valid `ifreq`, and the call reads only that.
    unsafe {
        let mut request: libc::ifreq = mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        check(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)).map(drop)
    }
}

/// Returns the number of a loop device that is free, though another may take it first.
pub(crate) fn free_loop_device(control: &fs::File) -> io::Result<libc::c_int> {
    // SAFETY: this request touches no memory.
    check(unsafe { libc::ioctl(control.as_raw_fd(), loop_device::LOOP_CTL_GET_FREE as _) })
}

/// Makes the device stand for the file, until nothing has the device open or mounted.
pub(crate) fn attach_loop_device(device: &fs::File, file: &fs::File) -> io::Result<()> {
    // SAFETY: all zeroes are a valid `loop_config`, and the call reads only that.
    unsafe {
        let mut config: loop_device::loop_config = mem::zeroed();
        config.fd = file.as_raw_fd() as u32;
        config.info.lo_flags = loop_device::LO_FLAGS_AUTOCLEAR as u32;
        check(libc::ioctl(device.as_raw_fd(), loop_device::LOOP_CONFIGURE as _, &config)).map(drop)
    }
}
