//! The system calls that a confined program may not make.

use std::collections::BTreeMap;

use libc::c_long;
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp};
use seccompiler::{SeccompCondition, SeccompFilter, SeccompRule, sock_filter};

/// Numbered alike on every architecture, and too new for `libc` on some.
const FCHMODAT2: c_long = 452;
const OPEN_TREE_ATTR: c_long = 467;
const X32_BIT: u32 = 0x4000_0000;
const SOCKET_TYPE: u64 = 0xf;

/// These answer "not implemented", so that programs fall back on what can be checked or counted.
const ABSENT: &[c_long] = &[
    // Their arguments lie in memory, where a filter cannot look.
    libc::SYS_clone3,
    libc::SYS_openat2,
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    // Memory that belongs to no process.
    libc::SYS_memfd_create,
    libc::SYS_memfd_secret,
    libc::SYS_shmget,
    libc::SYS_msgget,
    libc::SYS_semget,
    // Other processes, and the keyrings, which have no namespace.
    libc::SYS_ptrace,
    libc::SYS_process_vm_readv,
    libc::SYS_process_vm_writev,
    libc::SYS_pidfd_getfd,
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    // The shape of the sandbox.
    libc::SYS_unshare,
    libc::SYS_setns,
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_chroot,
    libc::SYS_open_tree,
    OPEN_TREE_ATTR,
    libc::SYS_move_mount,
    libc::SYS_mount_setattr,
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_open_by_handle_at,
    libc::SYS_sched_setaffinity,
    // Parts of the kernel that no server needs and that exploits often do.
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_fanotify_init,
    libc::SYS_syslog,
    libc::SYS_quotactl,
    libc::SYS_kexec_load,
    libc::SYS_init_module,
    libc::SYS_finit_module,
    libc::SYS_delete_module,
    libc::SYS_reboot,
    libc::SYS_swapon,
];

/// Calls that set a file's mode, with the argument that holds it.
const MODES: &[(c_long, u8)] = &[
    (libc::SYS_fchmod, 1),
    (libc::SYS_fchmodat, 2),
    (FCHMODAT2, 2),
    (libc::SYS_openat, 3),
    (libc::SYS_mknodat, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_creat, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mknod, 1),
];

/// Without `unix_sockets` only connected pairs can be made, which reach nothing on the host.
pub(super) fn compile(unix_sockets: bool) -> Result<[BpfProgram; 3], BackendError> {
    let absent = ABSENT.iter().map(|call| (*call, Vec::new())).collect();
    Ok([program(absent, libc::ENOSYS)?, program(forbidden(unix_sockets)?, libc::EPERM)?, no_x32()])
}

fn forbidden(unix_sockets: bool) -> Result<BTreeMap<c_long, Vec<SeccompRule>>, BackendError> {
    let mut families = vec![libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
    families.extend(unix_sockets.then_some(libc::AF_UNIX));
    let other_family: Vec<_> = families.iter().map(|family| (0, Ne, *family as u64)).collect();
    let has = |argument, bits: u64| rule(&[(argument, MaskedEq(bits), bits)]);
    let mut rules = BTreeMap::from([
        (libc::SYS_socket, vec![rule(&other_family)?]),
        (libc::SYS_clone, vec![has(0, libc::CLONE_NEWUSER as u64)?]),
        // Such memory can be kept without counting as any process's.
        (libc::SYS_mmap, vec![has(3, (libc::MAP_SHARED | libc::MAP_ANONYMOUS) as u64)?]),
        // The first process does the counting.
        (libc::SYS_prlimit64, vec![rule(&[(0, Eq, 1)])?]),
    ]);
    if !unix_sockets {
        // One end of a datagram pair can still send to any path.
        let of_type = |kind| rule(&[(1, MaskedEq(SOCKET_TYPE), kind as u64)]);
        rules.insert(
            libc::SYS_socketpair,
            vec![of_type(libc::SOCK_DGRAM)?, of_type(libc::SOCK_RAW)?],
        );
    }
    // A set-id file left in a granted folder would give the gateway's account to whoever runs it.
    for (call, mode) in MODES {
        rules.insert(
            *call,
            vec![has(*mode, libc::S_ISUID.into())?, has(*mode, libc::S_ISGID.into())?],
        );
    }
    Ok(rules)
}

fn rule(conditions: &[(u8, SeccompCmpOp, u64)]) -> Result<SeccompRule, BackendError> {
    let conditions = conditions.iter().map(|(argument, test, value)| {
        SeccompCondition::new(*argument, SeccompCmpArgLen::Dword, test.clone(), *value)
    });
    SeccompRule::new(conditions.collect::<Result<_, _>>()?)
}

fn program(
    rules: BTreeMap<c_long, Vec<SeccompRule>>,
    errno: i32,
) -> Result<BpfProgram, BackendError> {
    let refusal = SeccompAction::Errno(errno as u32);
    SeccompFilter::new(rules, SeccompAction::Allow, refusal, std::env::consts::ARCH.try_into()?)?
        .try_into()
}

/// The x32 ABI gives every call a second number, and `seccompiler` cannot match a range.
fn no_x32() -> BpfProgram {
    let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    vec![
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, X32_BIT, 1),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ]
}
