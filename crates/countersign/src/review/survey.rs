//! Asking several servers at once what they offer.

use std::sync::Arc;

use anyhow::Result;
use config::Config;
use tokio::sync::Semaphore;

use super::{Offered, Report};

/// Many are processes that install packages as they start.
const AT_ONCE: usize = 8;

/// What each server offers or why that is unknown, in the order of `names`.
pub async fn all(
    config: &Config,
    names: Vec<String>,
    report: Report,
) -> Result<Vec<(String, Result<Offered, String>)>> {
    let turns = Arc::new(Semaphore::new(AT_ONCE));
    let mut tasks = Vec::new();
    for name in names {
        let Some(settings) = config.servers.get(&name).cloned() else { continue };
        let endpoint = config.resolve(&name).map_err(|problems| problems.to_string());
        let turns = turns.clone();
        tasks.push(tokio::spawn(async move {
            let _turn = turns.acquire().await;
            report.progress(format!("{name}: connecting"));
            let survey = async {
                let endpoint = endpoint?;
                let secrets = endpoint.secrets.clone();
                let offer = upstream::Server::survey(&name, &settings, endpoint).await?;
                Ok(Offered::sift(offer, secrets))
            };
            let surveyed = survey.await;
            let ending = if surveyed.is_ok() { "listed" } else { "failed" };
            report.progress(format!("{name}: {ending}"));
            (name, surveyed)
        }));
    }
    let mut surveyed = Vec::new();
    for task in tasks {
        surveyed.push(task.await?);
    }
    Ok(surveyed)
}
