//! Access: who can do what through which client, what nobody uses, and what is revoked.

mod claims;
mod grants;

use askama::Template;
use axum::extract::{Query, State};
use axum::response::Html;
use axum::routing::get;
use axum::{Json, Router};
use policy::Person;
use serde::Serialize;
use store::{Filter, Known, Revocation};

use self::claims::{Claims, Wanted};
use self::grants::{Grant, Unused};
use crate::revocations::may_revoke;
use crate::{Console, Error, Frame, Result, Visitor, filters, render};

const MAX_LISTED: usize = 100;

pub fn routes() -> Router<Console> {
    Router::new().route("/access", get(page)).route("/api/access", get(show))
}

#[derive(Serialize)]
struct Access {
    /// Records that are not taken into account yet.
    behind: u64,
    /// The latest first.
    callers: Vec<Claims>,
    more_callers: bool,
    chosen: Option<Chosen>,
    /// For admins and auditors.
    unused: Option<Unused>,
}

#[derive(Serialize)]
struct Chosen {
    claims: Claims,
    tools: Vec<Grant>,
}

#[derive(Template)]
#[template(path = "access.html")]
struct Page {
    frame: Frame,
    access: Access,
    wanted: Wanted,
    /// For those who oversee every tenant.
    revoked: Option<Vec<Revocation>>,
    may_revoke: bool,
}

async fn show(
    State(console): State<Console>,
    visitor: Visitor,
    Query(wanted): Query<Wanted>,
) -> Result<Json<Access>> {
    Access::of(&console, &visitor.person, &wanted).await.map(Json)
}

async fn page(
    State(console): State<Console>,
    visitor: Visitor,
    Query(wanted): Query<Wanted>,
) -> Result<Html<String>> {
    let person = &visitor.person;
    let revoked = match person.staff && person.oversees() {
        true => Some(console.gateway.store().revocations().await?),
        false => None,
    };
    let access = Access::of(&console, person, &wanted).await?;
    let frame = visitor.frame("/access");
    render(&Page { frame, access, wanted, revoked, may_revoke: may_revoke(person) })
}

impl Access {
    async fn of(
        Console { gateway, .. }: &Console,
        person: &Person,
        wanted: &Wanted,
    ) -> Result<Self> {
        let (store, policy) = (gateway.store(), gateway.policy());
        let behind = store.roll_up().await?;
        let visible = Filter::seen_by(person);
        let known = store.callers(visible.clone()).await?;
        let claims = match &wanted.caller {
            _ if wanted.user.is_some() => Some(wanted.typed(person, &policy.config)?),
            Some(key) => {
                let caller = known.iter().find(|known| known.key == *key);
                let unknown = || Error::not_found("No caller that you may see has this key.");
                Some(Claims::from(caller.ok_or_else(unknown)?))
            }
            None => known.first().filter(|_| !person.oversees()).map(Claims::from),
        };
        let chosen = match claims {
            Some(claims) => {
                let caller = claims.caller();
                let uses = store.uses(Filter { party: Some((&caller).into()), ..visible.clone() });
                Some(Chosen { tools: grants::of(gateway, caller, &uses.await?), claims })
            }
            None => None,
        };
        let unused = match person.oversees() {
            true => Some(Unused::of(&policy, &store.uses(visible).await?, gateway::now())),
            false => None,
        };
        let part = wanted.find.trim().to_lowercase();
        let is_found = |known: &&Known| known.party.subject.to_lowercase().contains(&part);
        let mut found = known.iter().filter(is_found);
        let callers = found.by_ref().take(MAX_LISTED).map(Claims::from).collect();
        Ok(Self { behind, callers, more_callers: found.next().is_some(), chosen, unused })
    }
}
