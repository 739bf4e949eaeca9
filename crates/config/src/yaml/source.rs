//! The text that problems quote, less whatever may be a secret.

use std::fmt;
use std::path::{Path, PathBuf};

use super::Outline;
use crate::{Place, Problem};

#[derive(Default)]
pub struct Source {
    pub outline: Outline,
    path: PathBuf,
    lines: Vec<String>,
}

impl Source {
    pub fn problem(&self, place: Place, message: String, help: Option<String>) -> Problem {
        let line = (place.line as usize).checked_sub(1).and_then(|index| self.lines.get(index));
        Problem::new(&self.path, place, message, help).quoting(line.map_or("", String::as_str))
    }

    pub(super) fn new(path: &Path, text: &str) -> Self {
        let without_userinfo = |line: &str| match line.split_once("://") {
            Some((scheme, rest)) if rest.contains('@') => format!("{scheme}://…"),
            _ => line.to_owned(),
        };
        let lines = text.lines().flat_map(|line| line.split('\r')).map(without_userinfo).collect();
        Self { outline: Outline::default(), path: path.to_owned(), lines }
    }

    /// Drops the rest of the line.
    pub(super) fn hide_from(&mut self, place: Place) {
        let Some(line) = self.lines.get_mut((place.line as usize).saturating_sub(1)) else {
            return;
        };
        if let Some((end, _)) = line.char_indices().nth((place.column as usize).saturating_sub(1)) {
            line.truncate(end);
        }
    }

    /// In a file that does not parse, there is no telling where a section ends.
    pub(super) fn hide_from_first_secret(&mut self) {
        let opens =
            |line: &String| ["header", "env", "args", "url"].iter().any(|k| line.contains(k));
        self.lines.truncate(self.lines.iter().position(opens).unwrap_or(usize::MAX));
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Source").finish_non_exhaustive()
    }
}
