//! What a server's command resolves to now, found without running the server.

use std::path::PathBuf;

use config::{Config, Lock, Resolved};

use crate::{Change, Edit};

pub struct Program {
    pub(crate) resolved: Option<Resolved>,
    /// An installation that has changed since it was made.
    pub(crate) damaged: Option<PathBuf>,
}

impl Program {
    /// Installs a launcher's packages: the pinned versions, unless `update` is set or the line
    /// asks for others. See [`Change::unaccepted_launch`].
    pub async fn find(
        config: &Config,
        lock: &Lock,
        name: &str,
        update: bool,
    ) -> Result<Self, String> {
        let mut endpoint = config.resolve(name).map_err(|problems| problems.to_string())?;
        let pinned = lock.servers.get(name);
        endpoint.resolved = pinned.and_then(|pinned| pinned.resolved.clone());
        let before = pinned.and_then(|pinned| pinned.launch.as_ref());
        let now = config.servers.get(name).and_then(config::Server::launch);
        let is_same = before.zip(now).is_some_and(|(a, b)| launcher::installs_same(a, &b));
        let keep = endpoint.resolved.as_ref().filter(|_| is_same && !update);
        match launcher::resolve(&endpoint, keep).await {
            Ok(found) => Ok(Self { resolved: found.resolved, damaged: found.damaged }),
            Err(error) => Err(crate::offered::conceal(&endpoint.secrets, &error.to_string())),
        }
    }

    /// How it differs from what is pinned. Surveying it runs code that nobody has accepted.
    pub fn change(&self, pinned: Option<&Resolved>) -> Option<Change> {
        let after = match (&self.damaged, &self.resolved) {
            (None, resolved) if resolved.as_ref() == pinned => return None,
            (None, resolved) => resolved.as_ref().map(Resolved::to_string),
            (Some(folder), resolved) => Some(format!(
                "The files in {} have changed since they were installed.\n\
                 Accepting this installs the pinned versions again.\n{}",
                folder.display(),
                resolved.as_ref().map(Resolved::to_string).unwrap_or_default(),
            )),
        };
        let edit = Edit::Resolved(self.resolved.clone());
        Some(Change::new(edit, pinned.map(Resolved::to_string), after))
    }
}
