//! The two processes above a confined program. The outer one makes the namespaces and waits. The
//! inner one is their first process: it builds the root, starts the program and watches it, and
//! when it ends the kernel ends every other.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{DumpableBehavior, Pid, PidfdFlags, Signal, WaitOptions, WaitStatus};
use rustix::process::{getgid, getuid, pidfd_open, set_dumpable_behavior, wait};

use super::layout::Layout;
use super::root::Root;
use super::{Explain, Order, control, kernel_version, quotas, refused, restrict, sys};
use crate::advice::ENDED;
use crate::proxy::{ADDRESS, NODE_PRELOAD};
use crate::{Error, Quotas};

const CHECK_EVERY: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
const FAILED: u8 = 125;

/// Returns the program's exit status.
pub(super) fn run() -> u8 {
    let Ok(socket) = io::stdin().as_fd().try_clone_to_owned().map(UnixStream::from) else {
        return FAILED;
    };
    match start(&socket) {
        Ok(Role::Outer) => {
            drop(socket);
            wait(WaitOptions::empty()).ok().flatten().map_or(FAILED, |(_, status)| code_of(status))
        }
        Ok(Role::Init(running)) => running.watch(&socket).unwrap_or_else(|error| {
            drop(writeln!(io::stderr(), "\n{ENDED}{error}"));
            FAILED
        }),
        Err(Error(cause)) => {
            drop(control::send(&socket, &Some(cause), None));
            FAILED
        }
    }
}

enum Role {
    Outer,
    Init(Running),
}

struct Running {
    program: Pid,
    ended: OwnedFd,
    root: Root,
    quotas: Quotas,
}

fn start(socket: &UnixStream) -> Result<Role, Error> {
    let (order, stdin) = control::receive::<Order>(socket).or_say("cannot read the plan")?;
    let Order { plan, home, proxied } = order;
    if kernel_version() < (5, 14) {
        return Err(Error(
            "confinement needs Linux 5.14 or later; upgrade, or set `sandbox: off`".into(),
        ));
    }
    let (uid, gid) = (getuid().as_raw(), getgid().as_raw());
    let mut texts = vec![
        ("/etc/passwd", format!("sandbox:x:{uid}:{gid}::{}:/bin/sh\n", home.display())),
        ("/etc/group", format!("sandbox:x:{gid}:\n")),
        ("/etc/hosts", "127.0.0.1 localhost sandbox\n::1 localhost\n".into()),
        ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n".into()),
    ];
    texts.extend(proxied.then(|| (NODE_PRELOAD, include_str!("../proxy/preload.cjs").into())));
    let layout = Layout::of(&plan, &home, texts)?;
    let spread = std::process::id() as usize;
    let null = File::options().write(true).open("/dev/null").or_say("cannot open /dev/null")?;
    enter_namespaces(uid, gid).map_err(|error| refused("create namespaces", &error))?;
    // Only the program may hold its output open.
    let stdout = io::stdout().as_fd().try_clone_to_owned().or_say("cannot pass its output on")?;
    rustix::stdio::dup2_stdout(&null).or_say("cannot pass its output on")?;
    rustix::stdio::dup2_stdin(&null).or_say("cannot pass its input on")?;
    if sys::fork().or_say("cannot start the sandbox's first process")?.is_some() {
        return Ok(Role::Outer);
    }
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
        .or_say("cannot follow its parent")?;
    let root = Root::enter(&layout, &plan)?;
    set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .or_say("cannot close its own /proc entry")?;
    let listener = proxied
        .then(|| TcpListener::bind(ADDRESS))
        .transpose()
        .or_say("cannot listen for the proxy")?;
    let mut command = Command::new(&plan.program);
    command.args(&plan.args).env_clear().envs(plan.env).stdout(stdout);
    command.stdin(stdin.ok_or_else(|| Error("the plan came without an input".into()))?);
    restrict::apply_to(&mut command, &layout, plan.quotas, spread)?;
    let child =
        command.spawn().or_say(&format!("cannot start `{}` confined", plan.program.display()))?;
    let program = Pid::from_child(&child);
    let ended = pidfd_open(program, PidfdFlags::empty()).or_say("cannot watch the program")?;
    control::send(socket, &None::<String>, listener.as_ref().map(AsFd::as_fd))
        .or_say("cannot report")?;
    Ok(Role::Init(Running { program, ended, root, quotas: plan.quotas }))
}

/// The account stays the same, so that granted files keep their owner.
fn enter_namespaces(uid: u32, gid: u32) -> io::Result<()> {
    sys::unshare_namespaces()?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
    fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
    rustix::system::sethostname(b"sandbox")?;
    sys::raise_loopback()
}

impl Running {
    fn watch(&self, mut socket: &UnixStream) -> Result<u8, Error> {
        loop {
            let mut events =
                [PollFd::new(&socket, PollFlags::IN), PollFd::new(&self.ended, PollFlags::IN)];
            rustix::io::retry_on_intr(|| poll(&mut events, Some(&CHECK_EVERY)))
                .or_say("cannot wait")?;
            let [gateway, _] = events.map(|event| !event.revents().is_empty());
            if gateway {
                match socket.read(&mut [0]) {
                    Ok(1) => sys::terminate_namespace(),
                    _ => return Ok(FAILED),
                }
            }
            // Bounded, so that a stream of orphans cannot put off the checks.
            for _ in 0..self.quotas.processes {
                match wait(WaitOptions::NOHANG) {
                    Ok(Some((pid, status))) if pid == self.program => return Ok(code_of(status)),
                    Ok(Some(_)) => {}
                    _ => break,
                }
            }
            quotas::check(self.quotas)?;
            self.root.check()?;
        }
    }
}

/// As a shell reports it.
fn code_of(status: WaitStatus) -> u8 {
    let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
    code.and_then(|code| code.try_into().ok()).unwrap_or(FAILED)
}
