//! Asking several servers at once what they offer.

use config::Config;
use futures_util::future::join_all;
use review::{Offered, Program};
use tokio::sync::Semaphore;

use super::Report;

const AT_ONCE: usize = 8;

/// What each server offers or why that is unknown, in the order of `programs`.
pub async fn all(
    config: &Config,
    programs: Vec<(String, Program)>,
    report: Report,
) -> Vec<(String, Result<Offered, String>)> {
    let turns = &Semaphore::new(AT_ONCE);
    let survey = |(name, program): (String, Program)| async move {
        let _turn = turns.acquire().await;
        report.progress(format!("{name}: connecting"));
        let surveyed = Offered::survey(config, &name, program).await;
        let ending = if surveyed.is_ok() { "listed" } else { "failed" };
        report.progress(format!("{name}: {ending}"));
        (name, surveyed)
    };
    gateway::publishing_keys(config, join_all(programs.into_iter().map(survey))).await
}
