//! Digests of files and folders. A file is read again only if its metadata has changed.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use wire::Digest;

const MAX_FILES: usize = 500_000;
const MAX_GIB: u64 = 32;
/// File times are coarse, so a file this new could change again without its time showing it.
const TICK: Duration = Duration::from_millis(50);

/// By device and inode. Its owner can set a file's `mtime` back, but not its `ctime`.
type Known = HashMap<(u64, u64), ((u64, SystemTime), Digest)>;
static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(Mutex::default);

/// Every file and link under a folder, by relative path, in order.
pub(crate) struct Tree(Vec<(PathBuf, Digest)>);

impl Tree {
    pub fn read(root: &Path) -> io::Result<Self> {
        let (mut files, mut folders) = (Vec::new(), vec![PathBuf::new()]);
        let (mut count, mut bytes) = (0, 0);
        while let Some(folder) = folders.pop() {
            for entry in fs::read_dir(root.join(&folder))? {
                let entry = entry?;
                let (path, metadata) = (folder.join(entry.file_name()), entry.metadata()?);
                bytes = metadata.len().saturating_add(bytes);
                count += 1;
                if count > MAX_FILES || bytes > MAX_GIB << 30 {
                    let limits = format!("{MAX_FILES} files or {MAX_GIB} GiB");
                    return Err(io::Error::other(format!("they pass the limit of {limits}")));
                }
                if metadata.is_dir() {
                    folders.push(path);
                } else if metadata.is_symlink() {
                    let target = fs::read_link(entry.path())?;
                    files.push((path, Digest::of_parts([b"link", target.as_os_str().as_bytes()])));
                } else {
                    let content = of_known(&entry.path(), &metadata)?;
                    let kind: &[u8] =
                        if metadata.mode() & 0o100 == 0 { b"file" } else { b"program" };
                    files.push((path, Digest::of_parts([kind, content.as_ref()])));
                }
            }
        }
        files.sort_unstable_by(|(a, _), (b, _)| a.as_os_str().cmp(b.as_os_str()));
        Ok(Self(files))
    }

    /// Leaves what has been added or changed since `earlier`.
    pub fn since(mut self, earlier: &Self) -> Self {
        self.0.retain(|file| !earlier.0.contains(file));
        self
    }

    pub fn digest(&self, counts: impl Fn(&Path) -> bool) -> Digest {
        let counted = self.0.iter().filter(|(path, _)| counts(path));
        Digest::of_parts(counted.flat_map(|(path, of)| [path.as_os_str().as_bytes(), of.as_ref()]))
    }
}

pub(crate) fn of_file(path: &Path) -> io::Result<Digest> {
    of_known(path, &path.metadata()?)
}

fn of_known(path: &Path, metadata: &Metadata) -> io::Result<Digest> {
    if !metadata.is_file() {
        return Err(io::Error::other(format!("{} is not a regular file", path.display())));
    }
    let since_epoch = Duration::new(metadata.ctime().unsigned_abs(), metadata.ctime_nsec() as u32);
    let changed = UNIX_EPOCH.checked_add(since_epoch).unwrap_or(UNIX_EPOCH);
    let (key, stamp) = ((metadata.dev(), metadata.ino()), (metadata.len(), changed));
    if let Some((_, digest)) = KNOWN.lock().get(&key).filter(|(known, _)| *known == stamp) {
        return Ok(*digest);
    }
    let is_settled = changed.elapsed().is_ok_and(|age| age > TICK);
    let digest = Digest(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize().into());
    if is_settled {
        KNOWN.lock().insert(key, (stamp, digest));
    }
    Ok(digest)
}
