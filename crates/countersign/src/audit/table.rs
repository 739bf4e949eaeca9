//! Records as aligned rows.

use std::io::{self, Write};

use store::Entry;
use wire::text::excerpt;

use crate::output::{aligned, write_line};

const HEADINGS: [&str; 7] = ["TIME", "CALL", "USER", "TENANT", "TOOL", "VERDICT", "RESULT"];
/// Rows are aligned a page at a time, so that memory stays bounded.
const PAGE_ROWS: usize = 1000;
const MAX_CELL_CHARS: usize = 60;

type Row = [String; HEADINGS.len()];

#[derive(Default)]
pub struct Table(Vec<Row>);

impl Table {
    pub fn add(&mut self, entry: &Entry, out: &mut impl Write) -> io::Result<()> {
        if self.0.is_empty() {
            self.0.push(HEADINGS.map(String::from));
        }
        self.0.push(row(entry));
        if self.0.len() > PAGE_ROWS { self.flush(out) } else { Ok(()) }
    }

    pub fn flush(&mut self, out: &mut impl Write) -> io::Result<()> {
        aligned(&std::mem::take(&mut self.0)).try_for_each(|line| write_line(out, &line))
    }
}

fn row(entry: &Entry) -> Row {
    let text = |path: &[&str]| entry.text(path).map(String::from);
    let cells = [
        text(&["time"]),
        Some(entry.call.clone()),
        text(&["caller", "subject"]),
        text(&["caller", "tenant"]),
        entry.target().or_else(|| text(&["method"])),
        text(&["verdict"]),
        entry.result(),
    ];
    cells.map(|cell| excerpt(cell.as_deref().unwrap_or("-"), MAX_CELL_CHARS))
}
