//! The questions of a review in a terminal. An empty answer or the end of input accepts nothing.

use std::io::{self, Write};

use anyhow::Result;
use config::Tier;
use review::{Change, Edit};

use super::report::grades;
use crate::output::{count, print, unless_closed};

const TIERS: &str = "read, write, send, delete or deploy";

pub async fn may_run() -> Result<bool> {
    agrees("Run this command now?").await
}

/// The changes that the person accepts.
pub async fn choose(server: &str, changes: Vec<Change>) -> Result<Vec<Change>> {
    // The diffs may have scrolled far away.
    print(format!("{server} has {}:", count(changes.len(), "change")))?;
    for change in &changes {
        print(format!("  {}", summary(change)))?;
    }
    loop {
        match answer("[a]ccept all, go [o]ne by one, or [s]kip?").await?.as_str() {
            "a" | "all" | "accept" | "accept all" => return Ok(changes),
            "o" | "one" | "one by one" => return one_by_one(changes).await,
            "s" | "skip" | "" => return Ok(Vec::new()),
            _ => {}
        }
    }
}

async fn one_by_one(changes: Vec<Change>) -> Result<Vec<Change>> {
    let mut accepted = Vec::new();
    for mut change in changes {
        print(format!("\n{}\n{}", summary(&change), change.diff().trim_end()))?;
        if !agrees("Accept?").await? {
            continue;
        }
        if let (Edit::Definition(_, _, Some(pin)), Some(grading)) =
            (&mut change.edit, &change.grading)
        {
            if let (None, Some(tier)) = (grading.configured.0, pin.tier) {
                pin.tier = Some(tier_or(tier).await?);
            }
            if grading.configured.1.is_none() {
                let usual = pin.outbound.unwrap_or(true);
                pin.outbound =
                    Some(yes_or_no("Do its arguments reach third parties?", usual).await?);
            }
        }
        accepted.push(change);
    }
    Ok(accepted)
}

fn summary(change: &Change) -> String {
    match change.grading.as_ref().zip(change.pin()) {
        Some((grading, pin)) => format!("{change}; {}", grades(grading, pin.tier, pin.outbound)),
        None => change.to_string(),
    }
}

async fn tier_or(usual: Tier) -> Result<Tier> {
    loop {
        let word = answer(&format!("Tier ({TIERS})? [{usual}]")).await?;
        match word.parse() {
            Ok(tier) => return Ok(tier),
            Err(_) if word.is_empty() => return Ok(usual),
            Err(_) => {}
        }
    }
}

async fn agrees(question: &str) -> Result<bool> {
    yes_or_no(question, false).await
}

async fn yes_or_no(question: &str, usual: bool) -> Result<bool> {
    let choices = if usual { "[Y/n]" } else { "[y/N]" };
    loop {
        match answer(&format!("{question} {choices}")).await?.as_str() {
            "y" | "yes" => return Ok(true),
            "n" | "no" => return Ok(false),
            "" => return Ok(usual),
            _ => {}
        }
    }
}

async fn answer(question: &str) -> Result<String> {
    unless_closed(write!(io::stdout(), "{question} ").and_then(|()| io::stdout().flush()))?;
    let line = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await?;
    Ok(line.transpose()?.unwrap_or_default().trim().to_lowercase())
}
