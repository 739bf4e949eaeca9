//! The calls that have no safe wrapper. All run in the sandbox's own single-threaded processes.

#![expect(unsafe_code, reason = "each block says why it is sound")]

use std::io;
use std::net::UdpSocket;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::Pid;
use rustix::thread::{UnshareFlags, unshare_unsafe};

pub(super) fn unshare_namespaces() -> io::Result<()> {
    let all = UnshareFlags::NEWUSER
        | UnshareFlags::NEWNS
        | UnshareFlags::NEWPID
        | UnshareFlags::NEWNET
        | UnshareFlags::NEWIPC
        | UnshareFlags::NEWUTS
        | UnshareFlags::NEWCGROUP;
    // SAFETY: only unsharing the descriptor table is unsound, and that is not asked for.
    Ok(unsafe { unshare_unsafe(all) }?)
}

/// `None` in the child.
pub(super) fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: there is one thread (the kernel refuses a new user namespace otherwise), so no lock
    // is held in the child.
    checked(unsafe { libc::fork() }).map(Pid::from_raw)
}

pub(super) fn before_exec(
    command: &mut Command,
    step: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
) {
    // SAFETY: as for `fork`, so `step` may allocate.
    unsafe { command.pre_exec(step) };
}

/// Marks every descriptor but the standard three to be closed by `exec`.
pub(super) fn close_others_on_exec() -> io::Result<()> {
    // SAFETY: takes no pointer, and closes nothing that this process still uses.
    checked(unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) })
        .map(drop)
}

/// Adds `MOUNT_ATTR_*` flags to a mount, and if `recursive` to those below it.
pub(super) fn restrict_mount(
    mount: BorrowedFd,
    attributes: u64,
    recursive: bool,
) -> io::Result<()> {
    let change =
        libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd: 0 };
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let (fd, size) = (mount.as_raw_fd(), size_of_val(&change));
    // SAFETY: both pointers are to live values, which the kernel only reads.
    checked(unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, c"".as_ptr(), flags, &raw const change, size)
    })
    .map(drop)
}

pub(super) fn raise_loopback() -> io::Result<()> {
    let socket = UdpSocket::bind("0.0.0.0:0")?;
    let mut name = [0; libc::IFNAMSIZ];
    name.iter_mut().zip(b"lo").for_each(|(to, from)| *to = *from as libc::c_char);
    // SAFETY: all zeros is a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name = name;
    request.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
    // SAFETY: this request reads one `ifreq`, which is live.
    checked(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &raw const request) })
        .map(drop)
}

/// Asks every other process of this PID namespace to end.
pub(super) fn terminate_namespace() {
    if rustix::process::getpid().is_init() {
        // SAFETY: takes no pointer. It fails only when nobody is left.
        unsafe { libc::kill(-1, libc::SIGTERM) };
    }
}

fn checked<T: Copy + Into<i64>>(result: T) -> io::Result<T> {
    if result.into() < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
