//! The copy of the checkpoints that is kept outside the store, one JSON object a line.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::Checkpoint;
use crate::folder;

/// How far from the end to look for the newest checkpoint.
const RECENT_BYTES: u64 = 64 * 1024;
const MAX_LINE_BYTES: u64 = 4096;

/// Each line's number and checkpoint, if it is one. Blank lines are skipped, and so are torn
/// ones, which prove no more than a missing line would.
pub fn lines(
    mut file: impl BufRead,
) -> impl Iterator<Item = io::Result<(u64, Option<Checkpoint>)>> {
    let raw = std::iter::from_fn(move || next_line(&mut file).transpose());
    raw.zip(1..).filter_map(|(line, number)| {
        let parsed = line.map(|line| {
            let line = String::from_utf8_lossy(&line);
            let line =
                line.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}' || c == '\0');
            let torn = line.starts_with("{\"") && !line.contains('}') || line == "{";
            (!line.is_empty() && !torn).then(|| (number, Checkpoint::parse(line)))
        });
        parsed.transpose()
    })
}

/// The last checkpoints in the file. Creates it, so that a bad path is found at the start.
pub fn recent(path: &Path) -> io::Result<Vec<Checkpoint>> {
    let mut file = open(path)?;
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(RECENT_BYTES)))?;
    lines(BufReader::new(file))
        .filter_map(|line| line.map(|(_, checkpoint)| checkpoint).transpose())
        .collect()
}

pub fn append(path: &Path, checkpoint: &Checkpoint) -> io::Result<()> {
    let mut file = open(path)?;
    let mut last = [b'\n'];
    match file.metadata()?.len().checked_sub(1) {
        Some(end) => file.read_exact_at(&mut last, end)?,
        None => folder::sync_parent(path)?,
    }
    // A torn line must not swallow this one.
    let separator = if last == [b'\n'] { "" } else { "\n" };
    file.write_all(format!("{separator}{}\n", checkpoint.to_json()).as_bytes())?;
    file.sync_data()
}

fn open(path: &Path) -> io::Result<File> {
    folder::private().read(true).append(true).open(path)
}

fn next_line(file: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    io::Read::take(&mut *file, MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
    if !line.ends_with(b"\n") {
        file.skip_until(b'\n')?;
    }
    Ok((!line.is_empty()).then_some(line))
}
