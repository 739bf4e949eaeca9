//! `countersign audit`.

mod list;
mod table;
mod verify;

use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::{Args, Subcommand};
use config::Config;
use store::{Audit, Entry, Order, Sheet};
use wire::text::excerpt;

use crate::output::{note, print, unless_closed, write_line};
use table::Table;

#[derive(Args)]
pub struct Options {
    /// Read this store, such as a backup, and no configuration
    #[arg(long, global = true, value_name = "FOLDER", display_order = 99)]
    store: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List the latest calls, oldest first, one a row
    List(list::Options),
    /// Show everything that is recorded about one call
    Show {
        /// The call's id, from `audit list` or from a refusal
        call: String,
        /// Print one JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Prove that no record was edited, removed or reordered
    Verify(verify::Options),
    /// Print every record, oldest first
    Export {
        /// Print whole records, one JSON object a line
        #[arg(long)]
        json: bool,
        /// Print the main members as CSV, safe to open in a spreadsheet
        #[arg(long, conflicts_with = "json")]
        csv: bool,
    },
}

pub fn run(Options { store, command }: Options, config_path: &Path) -> Result<ExitCode> {
    let (store, checkpoints) = match store {
        Some(store) => (store, None),
        None => {
            let config = Config::load(config_path).map_err(|problems| {
                anyhow!("{problems}\nTo read the record without it, pass --store FOLDER.")
            })?;
            (config.store, config.audit.checkpoints)
        }
    };
    let open = || Audit::open(&store);
    match command {
        Command::List(options) => list::run(&options, &open()?),
        Command::Show { call, json } => show(&open()?, &call, json),
        Command::Verify(options) => verify::run(&options, &store, checkpoints),
        Command::Export { csv: true, .. } => export_csv(&open()?),
        Command::Export { json, .. } => export(&open()?, json),
    }
}

fn show(audit: &Audit, call: &str, json: bool) -> Result<ExitCode> {
    let entries: Vec<_> = audit.call(call)?.iter().map(Entry::read).collect();
    if entries.is_empty() {
        let call = excerpt(call, 100);
        note(format!("No call has the id `{call}`; `countersign audit list` shows the ids."));
        return Ok(ExitCode::FAILURE);
    }
    let (form, separator): (fn(&Entry) -> String, _) =
        if json { (Entry::json, "\n") } else { (Entry::details, "\n\n") };
    print(entries.iter().map(form).collect::<Vec<_>>().join(separator))?;
    Ok(ExitCode::SUCCESS)
}

fn export(audit: &Audit, json: bool) -> Result<ExitCode> {
    let mut out = BufWriter::new(io::stdout().lock());
    let mut table = Table::default();
    let written = write_each(audit, |entry| match json {
        true => write_line(&mut out, &entry.json()),
        false => table.add(entry, &mut out),
    })?;
    unless_closed(written.and_then(|()| table.flush(&mut out)).and_then(|()| out.flush()))?;
    Ok(ExitCode::SUCCESS)
}

fn export_csv(audit: &Audit) -> Result<ExitCode> {
    let mut sheet = Sheet::new(io::stdout().lock())?;
    let written = write_each(audit, |entry| sheet.add(entry))?;
    unless_closed(written.and_then(|()| sheet.finish().map(drop)))?;
    Ok(ExitCode::SUCCESS)
}

/// Stops at the first write that fails, which is the inner result.
fn write_each(
    audit: &Audit,
    mut write: impl FnMut(&Entry) -> io::Result<()>,
) -> Result<io::Result<()>> {
    let mut written = Ok(());
    audit.each(Order::OldestFirst, |record| {
        written = write(&Entry::read(&record));
        if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    })?;
    Ok(written)
}
