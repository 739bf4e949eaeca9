//! `countersign audit verify`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use store::{Audit, Key, StoreError, Verification};
use wire::{Array, Object};

use crate::output::{count, note, print};

#[derive(Args)]
pub struct Options {
    /// Checkpoints that were kept elsewhere, besides those in `audit.checkpoints`
    #[arg(long, value_name = "FILE")]
    checkpoints: Option<PathBuf>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options, store: &Path, configured: Option<PathBuf>) -> Result<ExitCode> {
    let key = Key::existing(store)?;
    let (present, lost): (Vec<_>, Vec<_>) = configured.iter().partition(|file| file.exists());
    let mut files: Vec<_> = present.into_iter().chain(&options.checkpoints).collect();
    files.dedup_by_key(|file| file.canonicalize().ok());
    let found = match verify(store, key.as_ref(), &files) {
        Err(error @ (StoreError::Damaged(_) | StoreError::Database(_) | StoreError::WrongKey)) => {
            note(format!("The record cannot be verified: {error}"));
            return Ok(ExitCode::FAILURE);
        }
        found => found?,
    };
    if key.is_none() {
        note("The store's key is not here, so its own word on who signed it was taken.");
    }
    for file in &lost {
        let file = file.display();
        note(format!("{file} (`audit.checkpoints`) is missing; name a copy with --checkpoints."));
    }
    // Whoever cuts off the tail would also remove the file that shows it.
    let verified = found.faults.is_empty() && (lost.is_empty() || !files.is_empty());
    print(if options.json { json(&found, verified) } else { text(&found, verified) })?;
    Ok(if verified { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Against each file in turn.
fn verify(store: &Path, key: Option<&Key>, files: &[&PathBuf]) -> Result<Verification, StoreError> {
    let audit = Audit::open(store)?;
    let mut files = files.iter().map(|file| file.as_path());
    let mut found = audit.verify(key, files.next())?;
    for file in files {
        let mut more = audit.verify(key, Some(file))?;
        more.faults.retain(|fault| !found.faults.contains(fault));
        found.faults.append(&mut more.faults);
        found.checkpoints = found.checkpoints.max(more.checkpoints);
        found.unsealed = found.unsealed.min(more.unsealed);
    }
    Ok(found)
}

fn text(found: &Verification, verified: bool) -> String {
    let faults: String = found.faults.iter().map(|fault| format!("fault: {fault}\n")).collect();
    let verdict = if verified { "Verified" } else { "NOT verified" };
    let risk = if found.unsealed == 0 { "" } else { ", which no signature protects yet" };
    format!(
        "{faults}{verdict}: {}, {}; {} after the last checkpoint{risk}.",
        count(found.records, "record"),
        count(found.checkpoints, "checkpoint"),
        count(found.unsealed, "record"),
    )
}

fn json(found: &Verification, verified: bool) -> String {
    let faults = found.faults.iter().map(|fault| {
        let place = Object::new().literal("seq", fault.seq()).str("kind", fault.kind());
        place.str("message", &fault.to_string()).finish()
    });
    Object::new()
        .literal("verified", verified)
        .literal("records", found.records)
        .literal("checkpoints", found.checkpoints)
        .literal("unsealed", found.unsealed)
        .raw("faults", &Array::of(faults))
        .finish()
}
