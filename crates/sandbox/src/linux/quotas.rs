//! Quotas that need no control group, since an ordinary user or a container seldom has one.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::{Explain, kernel_version};
use crate::{Error, Quotas};

/// Process ids start again from here when they run out.
const RESERVED_IDS: u64 = 300;
const MAX_OPEN_FILES: u64 = 8192;

/// Set by the first process, while /proc can still be written.
pub(super) fn set_in_proc(proc: &Path, quotas: Quotas) -> io::Result<()> {
    // If the machine runs out of memory, the kernel ends this before the gateway.
    fs::write(proc.join("self/oom_score_adj"), "1000")?;
    // Root is exempt from RLIMIT_NPROC, but not from running out of ids. Before Linux 6.14 this
    // setting belongs to the whole machine.
    if kernel_version() >= (6, 14) {
        fs::write(proc.join("sys/kernel/pid_max"), (RESERVED_IDS + quotas.processes).to_string())?;
        // Without this optional file the low ids are used once, and `check` counts them.
        drop(fs::write(proc.join("sys/kernel/ns_last_pid"), RESERVED_IDS.to_string()));
    }
    Ok(())
}

/// Set for the program, and inherited. `spread` varies which cores it gets.
pub(super) fn set_for_program(quotas: Quotas, spread: usize) -> io::Result<()> {
    for (resource, most) in [
        (Resource::Nproc, quotas.processes + 2),
        (Resource::Nofile, MAX_OPEN_FILES),
        (Resource::Core, 0),
    ] {
        let Rlimit { current, maximum } = getrlimit(resource);
        let capped = |limit: Option<u64>| Some(limit.map_or(most, |limit| limit.min(most)));
        setrlimit(resource, Rlimit { current: capped(current), maximum: capped(maximum) })?;
    }
    let available = sched_getaffinity(None)?;
    let cores: Vec<_> = (0..CpuSet::MAX_CPU).filter(|core| available.is_set(*core)).collect();
    let mut chosen = CpuSet::new();
    let first = spread.checked_rem(cores.len()).unwrap_or_default();
    cores.iter().cycle().skip(first).take(quotas.cpu.min(cores.len())).for_each(|c| chosen.set(*c));
    Ok(sched_setaffinity(None, &chosen)?)
}

/// Fails if the processes of this namespace are over a quota, or cannot be counted.
pub(super) fn check(quotas: Quotas) -> Result<(), Error> {
    let processes = numbered(Path::new("/proc")).or_say("cannot count its processes")?;
    let statuses: Vec<_> = processes
        .iter()
        .filter(|folder| !folder.ends_with("1"))
        .filter_map(|f| status(f))
        .collect();
    if statuses.iter().map(|(_, text)| sum(text, &["Threads:"])).sum::<u64>() > quotas.processes {
        let most = quotas.processes;
        return Err(Error(format!("it ran more than {most} processes; raise `sandbox.processes`")));
    }
    let scratch = rustix::fs::statvfs("/dev/shm").or_say("cannot measure its temporary files")?;
    let files = scratch.f_blocks.saturating_sub(scratch.f_bfree) * scratch.f_frsize;
    let resident = |text: &str| sum(text, &["RssAnon:", "VmSwap:", "VmPTE:"]);
    // Slower, but counts once the pages that a fork shares.
    let proportional = |(folder, text): &(PathBuf, String)| {
        let rollup = fs::read_to_string(folder.join("smaps_rollup"));
        rollup.map_or(resident(text), |r| {
            sum(&r, &["Pss_Anon:", "SwapPss:"]) + sum(text, &["VmPTE:"])
        })
    };
    let is_over = |kib: u64| files + (kib << 10) > quotas.memory;
    if is_over(statuses.iter().map(|(_, text)| resident(text)).sum())
        && is_over(statuses.iter().map(proportional).sum())
    {
        let mib = quotas.memory >> 20;
        return Err(Error(format!(
            "it used more than {mib} MiB of memory and temporary files; raise `sandbox.memory`"
        )));
    }
    Ok(())
}

/// A process whose first thread has ended shows its memory only under the others.
fn status(process: &Path) -> Option<(PathBuf, String)> {
    let read = |folder: &Path| {
        let text = String::from_utf8_lossy(&fs::read(folder.join("status")).ok()?).into_owned();
        Some((folder.to_owned(), text))
    };
    let has_memory = |(_, text): &(PathBuf, String)| text.contains("\nRssAnon:");
    let first = read(process)?;
    if has_memory(&first) {
        return Some(first);
    }
    let threads = numbered(&process.join("task")).unwrap_or_default();
    threads.iter().filter_map(|thread| read(thread)).find(has_memory).or(Some(first))
}

fn numbered(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.flatten();
    let numbered =
        entries.filter(|e| e.file_name().as_encoded_bytes().iter().all(u8::is_ascii_digit));
    Ok(numbered.map(|entry| entry.path()).collect())
}

fn sum(text: &str, keys: &[&str]) -> u64 {
    let values = text.lines().filter_map(|line| keys.iter().find_map(|key| line.strip_prefix(key)));
    values.filter_map(|value| value.split_whitespace().next()?.parse::<u64>().ok()).sum()
}
