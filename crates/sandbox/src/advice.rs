//! Reading a confined program's complaints for the grant that it lacks.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::Plan;

/// How the sandbox's own first process says why it gave up.
pub(crate) const ENDED: &str = "the sandbox ended it: ";
const MAX_TEXT_BYTES: usize = 8 << 10;
const MAX_PATHS: usize = 16;
const READ_ONLY: &str = "EROFS|Read-only file system";
const MISSING: &str =
    "ENOENT|No such file|[Nn]ot exist|[Nn]ot found|Cannot find|[Cc]annot access|NoSuchPath";
const OFFLINE: &str = "ENOTFOUND|EAI_AGAIN|ENETUNREACH|ECONNREFUSED|Network is unreachable|\
    Connection refused|name resolution|Name or service not known|resolve host|fetch failed";

impl Plan {
    /// What the operator could change, if `text` is an error that confinement explains. It is a
    /// guess from the program's own words, and tells what exists on the host: not for clients.
    pub fn advice(&self, text: &[u8]) -> Option<String> {
        #[expect(clippy::expect_used, reason = "constant patterns")]
        static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
            [
                format!(
                    "{ENDED}(?<ended>.*)|(?<write>{READ_ONLY})|(?<offline>{OFFLINE})|{MISSING}"
                ),
                r#"'([^'\n]+)'|(/[^\x00-\x20'"\\:,)]+)"#.to_owned(),
            ]
            .map(|pattern| Regex::new(&format!("(?-u){pattern}")).expect("valid"))
        });
        let [complaints, paths] = &*PATTERNS;
        let text = text.get(..MAX_TEXT_BYTES).unwrap_or(text);
        let complaint = complaints.find(text).and_then(|_| complaints.captures(text))?;
        if complaint.name("ended").is_some() {
            return Some(String::from_utf8_lossy(complaint.get(0)?.as_bytes()).into_owned());
        }
        if complaint.name("offline").is_some() {
            return Some(
                match self.network.is_empty() {
                    true => "it has no network; list the hosts that it needs in `sandbox.network`",
                    false => {
                        "it reaches the hosts in `sandbox.network` only if it uses HTTPS_PROXY"
                    }
                }
                .to_owned(),
            );
        }
        let named = paths.captures_iter(text).take(MAX_PATHS).filter_map(|found| {
            Some(self.cwd.join(str::from_utf8(found.get(1).or(found.get(2))?.as_bytes()).ok()?))
        });
        let is_write = complaint.name("write").is_some();
        named.filter_map(|path| self.lacks(&path, is_write)).next()
    }

    fn lacks(&self, path: &Path, is_write: bool) -> Option<String> {
        let within = |folders: &[PathBuf], path: &Path| folders.iter().any(|f| path.starts_with(f));
        let (shown, folder) = (path.display(), path.parent()?);
        if within(&self.hidden, path) {
            return Some(format!("{shown} is the gateway's own; no grant shows it"));
        }
        if is_write && self.moved.iter().any(|moved| path.starts_with(&moved.to)) {
            return Some(format!(
                "{shown} is among its installed files; have it keep its data in a folder of `sandbox.write`"
            ));
        }
        if is_write && within(&self.write, path) {
            let own = self.hidden.iter().find(|hidden| hidden.parent() == Some(folder))?.display();
            return Some(format!(
                "files cannot be added or replaced beside {own}; move the gateway's files to a folder of their own"
            ));
        }
        let is_visible = |path: &Path| {
            [&self.read, &self.write, &self.code].iter().any(|paths| within(paths, path))
                || ["/usr", "/lib", "/bin", "/proc", "/sys", "/dev"]
                    .iter()
                    .any(|s| path.starts_with(s))
        };
        match (is_write, path.exists()) {
            (true, _) => Some(format!(
                "it may not write {shown}; add {} to `sandbox.write`",
                folder.display()
            )),
            (false, true) if !is_visible(path) => Some(format!(
                "it cannot see {shown}; add that to `sandbox.read` or `sandbox.write`"
            )),
            _ => None,
        }
    }
}
