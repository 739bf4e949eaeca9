//! What the commands that change the store share. A running gateway notices their work by itself.

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use clap::Args;
use config::Config;
use store::{Checkpoints, Key, Store};
use wire::text::excerpt;

use crate::output::{note, print};

const MAX_CELL_CHARS: usize = 80;

#[derive(Args)]
pub struct PasswordSource {
    /// Read the password from the first line of stdin, instead of asking for it
    #[arg(long)]
    pub password_stdin: bool,
}

impl PasswordSource {
    pub fn read(&self, prompt: &str) -> Result<String> {
        if self.password_stdin {
            let line = io::stdin().lines().next().transpose().context("cannot read stdin")?;
            let line = line.context("stdin is empty; pipe the password in")?;
            return Ok(line.trim_start_matches('\u{feff}').into());
        }
        if !io::stdin().is_terminal() {
            bail!("there is no terminal to ask for the password; pass --password-stdin");
        }
        rpassword::prompt_password(prompt).context("cannot read the password")
    }
}

pub fn open_store(config: &Config) -> Result<Store> {
    let audit = &config.audit;
    let checkpoints =
        Checkpoints { file: audit.checkpoints.clone(), every: audit.checkpoint_every };
    Ok(Store::open(&config.store, &Key::load(&config.store)?, checkpoints)?)
}

/// Says why the answer is no.
pub fn refused(why: impl std::fmt::Display) -> Result<ExitCode> {
    note(format!("error: {why}"));
    Ok(ExitCode::FAILURE)
}

pub fn done(text: impl AsRef<str>) -> Result<ExitCode> {
    print(text).map(|()| ExitCode::SUCCESS)
}

/// One JSON object a line, or else aligned rows.
pub fn list<T: serde::Serialize, const N: usize>(
    entries: &[T],
    json: bool,
    headings: [&str; N],
    row: impl Fn(&T) -> [String; N],
) -> Result<ExitCode> {
    if json {
        entries.iter().try_for_each(|entry| print(serde_json::to_string(entry)?))?;
        return Ok(ExitCode::SUCCESS);
    }
    let cells = entries.iter().map(|entry| row(entry).map(|cell| excerpt(&cell, MAX_CELL_CHARS)));
    let rows: Vec<_> = [headings.map(String::from)].into_iter().chain(cells).collect();
    done(crate::output::aligned(&rows).collect::<Vec<_>>().join("\n"))
}
