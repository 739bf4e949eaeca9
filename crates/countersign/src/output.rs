//! Writing to the terminal. Whatever passes here has its control characters made visible.

use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use wire::text::visible;

/// A line on stdout.
pub fn print(text: impl AsRef<str>) -> Result<()> {
    unless_closed(write_line(&mut io::stdout(), text.as_ref()))
}

/// A line on stderr.
pub fn note(text: impl AsRef<str>) {
    drop(write_line(&mut io::stderr(), text.as_ref()));
}

pub fn write_line(to: &mut impl Write, text: &str) -> io::Result<()> {
    writeln!(to, "{}", visible(text))
}

/// A reader that has seen enough, such as `head`, changes neither the work nor the exit status.
pub fn unless_closed(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the output"),
    }
}

/// "1 tool", "2 tools".
pub fn count<N: std::fmt::Display + PartialEq + From<u8>>(number: N, noun: &str) -> String {
    let plural = if number == N::from(1) { "" } else { "s" };
    format!("{number} {noun}{plural}")
}

/// Rows as lines, with their columns aligned.
pub fn aligned<const N: usize>(rows: &[[String; N]]) -> impl Iterator<Item = String> {
    let mut widths = [0; N];
    for row in rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().max(*width);
        }
    }
    rows.iter().map(move |row| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    })
}
