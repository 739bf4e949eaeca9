//! Gathering everything that is wrong before giving up.

use std::path::{Path, PathBuf};

use super::{Fault, Source};
use crate::{Place, Problems, files};

/// More than anyone mends in one sitting.
const MAX_PROBLEMS: usize = 100;

#[derive(Default)]
pub struct Report(Vec<Fault>);

impl Report {
    pub fn add(&mut self, place: Place, message: impl Into<String>, help: impl Into<String>) {
        let help = Some(help.into()).filter(|help| !help.is_empty());
        if self.0.len() < MAX_PROBLEMS {
            self.0.push(Fault { place, message: message.into(), help });
        }
    }

    /// The value, or a problem whose reason finishes the sentence that `subject` starts.
    pub fn take<T>(&mut self, place: Place, subject: &str, result: Result<T, String>) -> Option<T> {
        result.map_err(|reason| self.add(place, format!("{subject} {reason}"), "")).ok()
    }

    /// Makes `path` absolute.
    pub fn locate(&mut self, place: Place, folder: &Path, path: &mut PathBuf) {
        match files::locate(folder, path) {
            Ok(whole) => *path = whole,
            Err(message) => self.add(place, message, ""),
        }
    }

    pub fn finish(mut self, source: &Source) -> Result<(), Problems> {
        if self.0.is_empty() {
            return Ok(());
        }
        self.0.sort_by_key(|fault| fault.place);
        Err(Problems(self.0.into_iter().map(|fault| fault.shown_in(source)).collect()))
    }
}
