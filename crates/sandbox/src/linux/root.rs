//! Building the sandbox's file tree, and leaving the host's behind.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, OFlags, ResolveFlags, fstat, mkdirat, openat2};
use rustix::mount::{
    MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, UnmountFlags,
};
use rustix::mount::{mount, mount_change, move_mount, open_tree, unmount};
use rustix::process::{chdir, pivot_root};

use super::layout::{Layout, Node};
use super::{Explain, quotas, refused, sys};
use crate::{Error, Plan};

pub(super) const HOST: &str = "/host";
const NEW: &str = "/new";
const SCRATCH: &str = "/scratch";
const BYTES_PER_FILE: u64 = 16 << 10;
const DEVICES: [&str; 5] = ["null", "zero", "full", "random", "urandom"];
/// The rest of /proc describes the host, and some of it asks only that the reader be root.
const PROC: [&str; 12] = [
    "1",
    "cpuinfo",
    "filesystems",
    "loadavg",
    "meminfo",
    "mounts",
    "net",
    "self",
    "stat",
    "thread-self",
    "uptime",
    "version",
];
const INERT: u64 = libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV;

/// The mounts that the host could pull away, as they were made.
pub(super) struct Root {
    stand_ins: Vec<(PathBuf, u64)>,
    writable_files: Vec<PathBuf>,
}

impl Root {
    pub fn enter(layout: &Layout, plan: &Plan) -> Result<Self, Error> {
        stage(plan.quotas.memory).map_err(|error| refused("mount file systems", &error))?;
        let mut root = Self { stand_ins: Vec::new(), writable_files: Vec::new() };
        for (index, (path, node)) in layout.0.iter().enumerate() {
            root.place(path, node, index).or_say(&format!("cannot mount {}", path.display()))?;
        }
        add_devices().or_say("cannot make /dev")?;
        add_proc(plan).map_err(|error| refused("mount a private /proc", &error))?;
        root.finish(&plan.cwd).or_say(&format!("cannot enter {}", plan.cwd.display()))?;
        Ok(root)
    }

    /// Fails once the tree is no longer what was built.
    pub fn check(&self) -> Result<(), Error> {
        let mut stand_ins = self.stand_ins.iter();
        let lifted =
            stand_ins.find(|(path, device)| !path.metadata().is_ok_and(|m| m.dev() == *device));
        // Writes to a file that the host has replaced would be lost.
        let stale =
            || self.writable_files.iter().find(|f| f.metadata().is_ok_and(|m| m.nlink() == 0));
        match lifted.map(|(path, _)| path).or_else(stale) {
            Some(path) => Err(Error(format!(
                "{} was replaced from outside, so the server must start again",
                path.display()
            ))),
            None => Ok(()),
        }
    }

    fn place(&mut self, path: &Path, node: &Node, index: usize) -> io::Result<()> {
        let target = under(NEW, path);
        make_folders(target.parent().unwrap_or(&target))?;
        match node {
            Node::Host { write } => {
                let access = if *write { 0 } else { libc::MOUNT_ATTR_RDONLY };
                let kind = match bind(&under(HOST, path), &target, INERT | access) {
                    // It has gone since its folder was listed.
                    Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
                    other => other?,
                };
                if *write && kind == FileType::RegularFile {
                    self.writable_files.push(path.to_owned());
                }
            }
            Node::Moved(moved) => {
                let access = if moved.write { 0 } else { libc::MOUNT_ATTR_RDONLY };
                bind(&under(HOST, &moved.from), &target, INERT | access)?;
            }
            Node::Link(to) => symlink(to, &target)?,
            Node::StandIn => {
                mount_memory(&target, "mode=755")?;
                self.stand_ins.push((path.to_owned(), target.metadata()?.dev()));
            }
            Node::Scratch => bind_scratch(&index.to_string(), &target)?,
            Node::Text(text) => fs::write(&target, text)?,
        }
        Ok(())
    }

    fn finish(&self, cwd: &Path) -> io::Result<()> {
        chdir(NEW)?;
        pivot_root(".", ".")?;
        unmount(".", UnmountFlags::DETACH)?;
        chdir("/")?;
        fs::create_dir_all(cwd)?;
        for folder in self.stand_ins.iter().map(|(path, _)| path.as_path()).chain([Path::new("/")])
        {
            sys::restrict_mount(open(folder)?.as_fd(), libc::MOUNT_ATTR_RDONLY, false)?;
        }
        Ok(chdir(cwd)?)
    }
}

/// Moves to a root that holds the host's tree and an empty new one side by side.
fn stage(memory: u64) -> io::Result<()> {
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
    // Any folder would do: the pivot uncovers it again.
    mount_memory(Path::new("/dev"), "mode=755")?;
    let host = under("/dev", Path::new(HOST));
    fs::create_dir(&host)?;
    pivot_root("/dev", &host)?;
    chdir("/")?;
    mount_memory(Path::new(NEW), "mode=755")?;
    let files = memory / BYTES_PER_FILE;
    mount_memory(Path::new(SCRATCH), &format!("mode=700,size={memory},nr_inodes={files}"))
}

fn add_devices() -> io::Result<()> {
    let dev = Path::new(NEW).join("dev");
    fs::create_dir(&dev)?;
    for name in DEVICES {
        // Read-only, or root could change the mode of the host's own node.
        let attributes = libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_RDONLY;
        bind(&Path::new(HOST).join("dev").join(name), &dev.join(name), attributes)?;
    }
    for (name, fd) in [("fd", ""), ("stdin", "/0"), ("stdout", "/1"), ("stderr", "/2")] {
        symlink(format!("/proc/self/fd{fd}"), dev.join(name))?;
    }
    bind_scratch("shm", &dev.join("shm"))
}

fn add_proc(plan: &Plan) -> io::Result<()> {
    let proc = Path::new(NEW).join("proc");
    fs::create_dir(&proc)?;
    mount(
        "proc",
        &proc,
        "proc",
        MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC,
        None,
    )?;
    quotas::set_in_proc(&proc, plan.quotas)?;
    let (empty_file, empty_folder) = (Path::new("/file"), Path::new("/folder"));
    File::create(empty_file)?;
    fs::create_dir(empty_folder)?;
    for entry in fs::read_dir(&proc)? {
        let entry = entry?;
        let kind = entry.file_type()?;
        if !kind.is_symlink() && !PROC.iter().any(|name| entry.file_name() == *name) {
            bind(if kind.is_dir() { empty_folder } else { empty_file }, &entry.path(), INERT)?;
        }
    }
    sys::restrict_mount(open(&proc)?.as_fd(), libc::MOUNT_ATTR_RDONLY, true)
}

/// The private folders share one file system, and so one quota.
fn bind_scratch(name: &str, target: &Path) -> io::Result<()> {
    let source = Path::new(SCRATCH).join(name);
    fs::create_dir(&source)?;
    bind(&source, target, INERT).map(drop)
}

fn bind(source: &Path, target: &Path, attributes: u64) -> io::Result<FileType> {
    let source = open(source)?;
    let kind = FileType::from_raw_mode(fstat(&source)?.st_mode);
    let whole = OpenTreeFlags::AT_EMPTY_PATH | OpenTreeFlags::AT_RECURSIVE;
    let copy = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let tree = open_tree(&source, "", whole | copy)?;
    sys::restrict_mount(tree.as_fd(), attributes, true)?;
    match kind {
        _ if target.symlink_metadata().is_ok() => {}
        FileType::Directory => fs::create_dir(target)?,
        _ => drop(File::create_new(target)?),
    }
    let by_handle =
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    move_mount(&tree, "", open(target)?, "", by_handle)?;
    Ok(kind)
}

/// Like `create_dir_all`, but a link cannot lead it out into the host's tree.
fn make_folders(folder: &Path) -> io::Result<OwnedFd> {
    match (open(folder), folder.parent().zip(folder.file_name())) {
        (Err(error), Some((parent, name))) if error.kind() == io::ErrorKind::NotFound => {
            mkdirat(make_folders(parent)?, name, Mode::from_raw_mode(0o755))?;
            open(folder)
        }
        (opened, _) => opened,
    }
}

fn mount_memory(target: &Path, options: &str) -> io::Result<()> {
    fs::create_dir_all(target)?;
    let options = std::ffi::CString::new(options)?;
    Ok(mount("tmpfs", target, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, options.as_c_str())?)
}

/// The layout's paths have no links, so one that appears now was put there to mislead.
fn open(path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    Ok(openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?)
}

fn under(root: &str, path: &Path) -> PathBuf {
    Path::new(root).join(path.strip_prefix("/").unwrap_or(path))
}
