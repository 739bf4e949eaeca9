//! What `{user}` and `{tenant}` stand for, and who shares a process.

use std::path::{Path, PathBuf};

use config::{Share, TENANT, USER};
use wire::Digest;

use crate::Owner;

const READABLE_CHARS: usize = 40;
const DIGEST_CHARS: usize = 24;
/// No caller's name is without a digest.
const REVIEW: &str = "review";

pub(crate) struct Names {
    user: String,
    tenant: String,
}

impl Owner {
    /// The same for all who may use one process.
    pub(crate) fn group(&self, share: Share) -> Digest {
        match share {
            Share::User => self.user,
            Share::Tenant => self.tenant(),
            Share::All => Digest([0; 32]),
        }
    }

    pub(crate) fn names(&self) -> Names {
        let Some(who) = &self.who else {
            return Names { user: REVIEW.into(), tenant: REVIEW.into() };
        };
        let tenant = name(who.tenant.as_deref().unwrap_or("none"), self.tenant());
        Names { user: name(&who.subject, self.user), tenant }
    }

    /// A user without a tenant shares with nobody.
    fn tenant(&self) -> Digest {
        let named = self.who.as_ref().and_then(|who| Some([&who.issuer, who.tenant.as_ref()?]));
        named.map_or(self.user, Digest::of_parts)
    }
}

impl Names {
    pub fn fill(&self, text: &str) -> String {
        text.replace(USER, &self.user).replace(TENANT, &self.tenant)
    }

    pub fn fill_path(&self, path: &Path) -> PathBuf {
        path.to_str().map_or_else(|| path.to_owned(), |text| self.fill(text).into())
    }
}

/// The start is for people to read. The digest alone tells names apart, also where case is ignored.
fn name(text: &str, digest: Digest) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
    let readable: String = text.chars().take(READABLE_CHARS).map(plain).collect();
    format!("{readable:_<1}-{:.DIGEST_CHARS$}", digest.hex().as_ref())
}
