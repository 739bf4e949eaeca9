//! A sandbox's memory, measured from outside and without cgroups.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;

/// gVisor keeps the pages of all its processes, and of its temporary files, in this one file.
const PAGES: &str = "/memfd:runsc-memory (deleted)";

pub struct Meter {
    pages: File,
    status: String,
}

impl Meter {
    pub fn attach(pid: u32) -> io::Result<Self> {
        let pages = fs::read_dir(format!("/proc/{pid}/fd"))?
            .filter_map(|entry| Some(entry.ok()?.path()))
            .find(|link| link.read_link().is_ok_and(|target| target.as_os_str() == PAGES))
            .ok_or(io::ErrorKind::NotFound)?;
        Ok(Self { pages: File::open(pages)?, status: format!("/proc/{pid}/status") })
    }

    /// The pages, and gVisor's own heap, which holds the likes of pipes and sockets.
    pub fn bytes(&self) -> io::Result<u64> {
        // A sandbox that has just ended has no status.
        let status = fs::read_to_string(&self.status).unwrap_or_default();
        let heap_kib = status.lines().find_map(|line| {
            line.strip_prefix("RssAnon:")?.strip_suffix("kB")?.trim().parse::<u64>().ok()
        });
        Ok(self.pages.metadata()?.blocks() * 512 + heap_kib.unwrap_or(0) * 1024)
    }
}
