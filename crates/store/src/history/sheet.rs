//! Records as CSV, in which no cell can be taken for a formula.

use std::io::{self, Write};

use wire::text::excerpt;

use super::Entry;

const COLUMNS: [(&str, &[&str]); 19] = [
    ("time", &["time"]),
    ("call", &["call"]),
    ("kind", &["kind"]),
    ("user", &["caller", "subject"]),
    ("tenant", &["caller", "tenant"]),
    ("client", &["caller", "client"]),
    ("method", &["method"]),
    ("server", &["server"]),
    ("name", &["name"]),
    ("tier", &["tier"]),
    ("verdict", &["verdict"]),
    ("outcome", &["outcome"]),
    ("reason", &["reason"]),
    ("rules", &["rules"]),
    ("latency_us", &["latency_us"]),
    ("event", &["event"]),
    ("by", &["by"]),
    ("note", &["note"]),
    ("arguments", &["arguments"]),
];

/// What begins a formula, with the full-width forms that some spreadsheets accept.
const FORMULA: [char; 8] = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];

pub struct Sheet<W: Write>(csv::Writer<W>);

impl<W: Write> Sheet<W> {
    pub fn new(out: W) -> io::Result<Self> {
        let mut sheet = Self::without_headings(out);
        sheet.write(COLUMNS.map(|(heading, _)| heading.into()))?;
        Ok(sheet)
    }

    pub fn without_headings(out: W) -> Self {
        Self(csv::Writer::from_writer(out))
    }

    pub fn add(&mut self, entry: &Entry) -> io::Result<()> {
        self.write(COLUMNS.map(|(heading, path)| match heading {
            "call" => cell(&entry.call),
            "kind" if entry.is_damaged() => "damaged".into(),
            _ => cell(&entry.text(path).unwrap_or_default()),
        }))
    }

    pub fn finish(self) -> io::Result<W> {
        self.0.into_inner().map_err(csv::IntoInnerError::into_error)
    }

    /// Keeps the kind of an I/O error, by which callers know a closed pipe.
    fn write(&mut self, row: [String; COLUMNS.len()]) -> io::Result<()> {
        self.0.write_record(row).map_err(|error| match error.kind() {
            csv::ErrorKind::Io(cause) => io::Error::new(cause.kind(), error),
            _ => error.into(),
        })
    }
}

/// Where the list separator is a semicolon, a spreadsheet begins a cell after each one.
fn cell(text: &str) -> String {
    let defused = |part: &str| {
        let start = part.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        if start.starts_with(FORMULA) { format!("'{part}") } else { part.to_owned() }
    };
    excerpt(text, usize::MAX).split_inclusive(';').map(defused).collect()
}
