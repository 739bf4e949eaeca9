//! What a call adds to each limit. The store does the adding up.

use std::sync::Arc;

use config::{Config, Effect, Located, Problem, glob_matches};
use serde::{Deserialize, Serialize};
use wire::{Digest, Reason, Refusal};

use crate::expression::{Expression, Scope, Sees};
use crate::rules::rule_error;
use crate::{Cause, Need};

pub(crate) struct Limit {
    pub source: config::Limit,
    per: Vec<Expression>,
    sum: Option<Expression>,
    max: Expression,
}

/// One call's part of one limit.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Charge {
    pub limit: String,
    /// The limit together with the values of its `per`.
    pub bucket: Digest,
    pub amount: i64,
    pub max: i64,
    /// In seconds.
    pub window: Option<u64>,
    /// Who may let a call past `max`; `None` if nobody may.
    pub need: Option<Need>,
}

impl Limit {
    pub fn compile_all(config: &Config, problems: &mut Vec<Problem>) -> Vec<Arc<Self>> {
        let mut compile = |source: &Located<String>| {
            let compiled = Expression::compile(source, Sees::Facts);
            compiled.map_err(|why| problems.push(config.problem(source.place, why, None))).ok()
        };
        let limits = config.limits.iter().filter_map(|limit| {
            Some(Arc::new(Self {
                per: limit.per.iter().filter_map(&mut compile).collect(),
                sum: limit.sum.as_ref().and_then(&mut compile),
                max: compile(&limit.max)?,
                source: limit.clone(),
            }))
        });
        limits.collect()
    }

    pub fn covers(&self, qualified: &str) -> bool {
        self.source.tools.iter().any(|glob| glob_matches(glob, qualified))
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.per.iter().chain(&self.sum).chain([&self.max])
    }

    pub fn charge(&self, scope: &Scope) -> Result<Charge, Refusal> {
        let config::Limit { name, then, by, window, .. } = &self.source;
        let failed = |why| rule_error(name, why);
        let amount =
            self.sum.as_ref().map_or(Ok(Some(1)), |sum| sum.integer(scope)).map_err(failed)?;
        let amount = amount.filter(|amount| *amount >= 0).ok_or_else(|| {
            let message =
                "The amount must be a whole number and not negative; correct it and call again.";
            Refusal::new(Reason::InvalidArguments, message).rule(name)
        })?;
        let max = self.max.integer(scope).map_err(failed)?;
        let values = self.per.iter().map(|one| one.json(scope)).collect::<Result<Vec<_>, _>>();
        let cause = Cause::Limit(name.value.clone());
        Ok(Charge {
            limit: name.value.clone(),
            bucket: Digest::of_parts([&name.value].into_iter().chain(&values.map_err(failed)?)),
            amount,
            max: max.ok_or_else(|| failed("`max` is not a whole number".into()))?,
            window: window.map(|window| window.as_secs().max(1)),
            need: (*then != Effect::Deny).then(|| Need::new(cause, *then, by.as_ref())),
        })
    }
}

impl Charge {
    /// Gives no figures: they may come from facts, which the model is never shown.
    pub fn refusal(&self) -> Refusal {
        let message = format!(
            "This call would exceed the limit `{}`; do not split it, and tell the user.",
            self.limit
        );
        Refusal::new(Reason::OverLimit, message).rule(&self.limit)
    }
}
