//! What a launch command resolves to.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde_json::Value;
use wire::{Digest, quote};

use super::members;

#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resolved {
    /// `package@version`, `script` or `binary`.
    pub name: String,
    /// Of its files, for each platform that it was reviewed on.
    pub digests: BTreeMap<String, Digest>,
    /// What the package manager needs to install the same versions again.
    #[serde(default)]
    pub packages: BTreeMap<String, Value>,
}

impl Resolved {
    /// Whether `found`, which is of one platform, is what was pinned.
    pub fn covers(&self, found: &Self) -> bool {
        self.name == found.name
            && found.digests.iter().all(|(key, digest)| self.digests.get(key) == Some(digest))
    }

    /// One line a package.
    pub(super) fn text(&self) -> String {
        let digests = self.digests.iter().map(|(key, of)| (&**key, Some(quote(of.hex().as_ref()))));
        let packages = self.packages.iter().map(|(key, entry)| (&**key, Some(entry.to_string())));
        members([
            ("name", Some(quote(&self.name))),
            ("digests", Some(members(digests))),
            ("packages", (!self.packages.is_empty()).then(|| members(packages))),
        ])
    }
}

/// For a reviewer.
impl fmt::Display for Resolved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        for (platform, digest) in &self.digests {
            write!(f, "\ndigest ({platform}): {digest}")?;
        }
        for (key, entry) in &self.packages {
            if let Some(version) = entry.get("version").unwrap_or(entry).as_str() {
                let scripts = entry.get("hasInstallScript").map_or("", |_| " (install script)");
                write!(f, "\n  {} {version}{scripts}", key.replace("node_modules/", ""))?;
            }
        }
        Ok(())
    }
}
