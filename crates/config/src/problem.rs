//! What is wrong with a file, and where.

use std::fmt;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use wire::text::{excerpt, visible};

/// Counted from 1. The default stands for the whole file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub line: u32,
    pub column: u32,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Located<T> {
    pub value: T,
    pub place: Place,
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

#[derive(Debug, Clone)]
pub struct Problem {
    pub file: PathBuf,
    pub place: Place,
    pub message: String,
    pub help: Option<String>,
    /// The source line as shown, and how far the caret is indented under it.
    line: Option<(String, usize)>,
}

impl Problem {
    pub(crate) fn new(file: &Path, place: Place, message: String, help: Option<String>) -> Self {
        Self { file: file.to_owned(), place, message, help, line: None }
    }

    pub(crate) fn quoting(mut self, line: &str) -> Self {
        const CONTEXT: usize = 100;
        let column = (self.place.column as usize).saturating_sub(1);
        let mut chars = line.chars().skip(column.saturating_sub(CONTEXT));
        let before: String = chars.by_ref().take(column.min(CONTEXT)).collect();
        let after: String = chars.take(CONTEXT + 1).collect();
        if !line.is_empty() && before.chars().count() == column.min(CONTEXT) {
            let before = visible(&before);
            let indent = before.chars().count();
            self.line = Some((format!("{before}{}", excerpt(&after, CONTEXT)), indent));
        }
        self
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LONGEST: usize = 2000;
        let Place { line, column } = self.place;
        f.write_str(&excerpt(&self.file.to_string_lossy(), LONGEST))?;
        if line > 0 {
            write!(f, ":{line}:{column}")?;
        }
        write!(f, ": {}", excerpt(&self.message, LONGEST))?;
        if let Some((text, indent)) = &self.line {
            write!(f, "\n  | {text}\n  | {:indent$}^", "")?;
        }
        match &self.help {
            Some(help) => write!(f, "\n  help: {}", excerpt(help, LONGEST)),
            None => Ok(()),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Problems(pub Vec<Problem>);

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Problems {}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}
