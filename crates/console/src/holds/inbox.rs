//! The first page: what needs this person, then what else is going on.

use askama::Template;
use axum::extract::State;
use axum::response::Html;
use policy::Person;
use store::{Hold, HoldState};
use wire::Digest;

use super::{MAX_LISTED, OPEN_STATES, badge};
use crate::{Console, Frame, Result, Visitor, filters, render};

const RECENT: usize = 20;
const RECENT_SECONDS: i64 = 24 * 3600;

#[derive(Default)]
pub struct Inbox {
    to_answer: Vec<Hold>,
    own: Vec<Hold>,
    others: Vec<Hold>,
    recent: Vec<Hold>,
    is_cut: bool,
}

#[derive(Template)]
#[template(path = "inbox.html")]
struct InboxPage {
    frame: Frame,
    inbox: Inbox,
}

pub async fn show(State(console): State<Console>, visitor: Visitor) -> Result<Html<String>> {
    let inbox = Inbox::of(&console, &visitor.person).await?;
    render(&InboxPage { frame: visitor.frame("/"), inbox })
}

impl Inbox {
    pub(super) async fn of(console: &Console, person: &Person) -> Result<Self> {
        let ended = HoldState::ALL.iter().filter(|state| !OPEN_STATES.contains(state));
        let (ended, since): (Vec<_>, _) =
            (ended.copied().collect(), gateway::now() - RECENT_SECONDS);
        let mut open = console.holds_for(person, OPEN_STATES, None, MAX_LISTED).await?;
        let recent = console.holds_for(person, &ended, Some(since), RECENT).await?;
        let mut inbox = Self { recent, is_cut: open.len() == MAX_LISTED, ..Self::default() };
        // Oldest first, so that a new hold moves no row from under the pointer.
        open.sort_by(|a, b| a.call.id.cmp(&b.call.id));
        for hold in open {
            if hold.awaits(person) || hold.may_be_settled_by(person) {
                inbox.to_answer.push(hold);
            } else if person.is_user_of(&hold.call.caller) {
                inbox.own.push(hold);
            } else {
                inbox.others.push(hold);
            }
        }
        Ok(inbox)
    }

    /// Changes whenever a hold that this person sees does.
    pub(super) fn version(&self) -> Digest {
        let holds = [&self.to_answer, &self.own, &self.others, &self.recent].into_iter().flatten();
        Digest::of_parts(holds.map(|hold| {
            format!("{} {} {} {}", hold.id, hold.state, hold.needs.len(), hold.answers.len())
        }))
    }

    fn lesser_sections(&self) -> [(&'static str, &[Hold]); 3] {
        [("Your calls", &self.own), ("Waiting for others", &self.others), ("Recent", &self.recent)]
    }
}
