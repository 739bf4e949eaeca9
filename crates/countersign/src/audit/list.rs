//! `countersign audit list`.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};
use std::num::NonZeroUsize;
use std::ops::ControlFlow;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use store::{Audit, Order};

use super::{Entry, Table};
use crate::output::{note, unless_closed, write_line};

#[derive(Args)]
pub struct Options {
    /// How many calls to show
    #[arg(long, value_name = "N", default_value = "50")]
    limit: NonZeroUsize,
    /// Only this user's calls
    #[arg(long)]
    user: Option<String>,
    /// Only calls of this tool; * matches anything
    #[arg(long, value_name = "SERVER.NAME")]
    tool: Option<String>,
    /// Only calls that were refused
    #[arg(long)]
    denied: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

pub fn run(options: &Options, audit: &Audit) -> Result<ExitCode> {
    let calls = latest(options, audit)?;
    if calls.is_empty() && !options.json {
        note("No calls were found.");
    }
    let mut out = BufWriter::new(io::stdout().lock());
    let mut table = Table::default();
    let written = calls.iter().rev().try_for_each(|call| match options.json {
        true => write_line(&mut out, &call.json()),
        false => table.add(call, &mut out),
    });
    unless_closed(written.and_then(|()| table.flush(&mut out)).and_then(|()| out.flush()))?;
    Ok(ExitCode::SUCCESS)
}

/// Newest first. An outcome stands for its decision too.
fn latest(options: &Options, audit: &Audit) -> Result<Vec<Entry>> {
    let mut calls = Vec::<Entry>::new();
    // Outcomes whose decision is still to come, with their place in `calls` if they are shown.
    let mut open = HashMap::<String, Option<usize>>::new();
    audit.each(Order::NewestFirst, |record| {
        let entry = Entry::read(&record);
        if entry.is(&["kind"], "decision")
            && let Some(place) = open.remove(&entry.call)
        {
            if let Some(outcome) = place.and_then(|place| calls.get_mut(place)) {
                outcome.complete(&entry);
            }
        } else if calls.len() < options.limit.get() {
            let shown = options.selects(&entry);
            if entry.is(&["kind"], "outcome") {
                open.insert(entry.call.clone(), shown.then_some(calls.len()));
            }
            calls.extend(shown.then_some(entry));
        }
        match calls.len() < options.limit.get() || open.values().any(Option::is_some) {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        }
    })?;
    Ok(calls)
}

impl Options {
    fn selects(&self, entry: &Entry) -> bool {
        let is_tool = |glob| entry.target().is_some_and(|name| config::glob_matches(glob, &name));
        self.user.as_ref().is_none_or(|user| entry.is(&["caller", "subject"], user))
            && self.tool.as_deref().is_none_or(is_tool)
            && (!self.denied || entry.is(&["verdict"], "denied"))
    }
}
