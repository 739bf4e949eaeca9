//! `countersign audit list`.

use std::io::{self, BufWriter, Write};
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Args;
use store::{Audit, Filter};

use super::Table;
use crate::output::{note, unless_closed, write_line};

#[derive(Args)]
pub struct Options {
    /// How many calls to show
    #[arg(long, value_name = "N", default_value = "50")]
    limit: NonZeroUsize,
    /// Only this user's calls
    #[arg(long)]
    user: Option<String>,
    /// Only this tenant's calls
    #[arg(long)]
    tenant: Option<String>,
    /// Only calls through this client
    #[arg(long)]
    client: Option<String>,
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
    let calls = audit.search(&options.filter(), None, options.limit.get(), Duration::MAX)?.entries;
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

impl Options {
    fn filter(&self) -> Filter {
        Filter {
            user: self.user.clone(),
            tenant: self.tenant.clone(),
            client: self.client.clone(),
            tool: self.tool.clone(),
            verdict: self.denied.then(|| "denied".into()),
            ..Filter::default()
        }
    }
}
