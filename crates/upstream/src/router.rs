//! Sorts what a server sends on a channel that many requests share.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio_util::sync::CancellationToken;
use wire::{Digest, Feature, Message, Node, Section, meta, notice};

use crate::Failure;

pub(crate) type Inbox = mpsc::Receiver<Result<Message, Failure>>;

const INBOX_MESSAGES: usize = 256;
/// A notification this large is dropped rather than queued behind others.
const LARGE_NOTICE_BYTES: usize = 64 * 1024;
const MAX_WAITING_QUESTIONS: usize = 4;

/// What a request wants besides its own response and progress.
#[derive(Clone, PartialEq)]
pub(crate) enum Interest {
    Nothing,
    /// Logs and questions, on behalf of this caller.
    Call(Digest),
    /// A legacy server's updates to this resource.
    Resource(String),
}

pub(crate) struct Router {
    table: Mutex<Table>,
    /// What belongs to no request.
    strays: mpsc::Sender<Message>,
    /// How often there has been reason to think that the definitions changed.
    pub doubts: AtomicU64,
    pub changed: Notify,
    pub closed: CancellationToken,
    /// Several users share it, so a log or a question that names no call may be about anyone.
    pub crowded: bool,
}

#[derive(Default)]
struct Table {
    routes: BTreeMap<u64, Route>,
    /// Legacy servers ask for roots as soon as they start, before any call can carry the question.
    waiting: Vec<Message>,
    failure: Option<Failure>,
}

struct Route {
    inbox: mpsc::Sender<Result<Message, Failure>>,
    interest: Interest,
    questions: usize,
}

impl Router {
    pub fn new(closed: CancellationToken, crowded: bool) -> (Self, mpsc::Receiver<Message>) {
        let (strays, receiver) = mpsc::channel(INBOX_MESSAGES);
        let (doubts, changed) = (AtomicU64::new(0), Notify::new());
        (Self { table: Mutex::default(), strays, doubts, changed, closed, crowded }, receiver)
    }

    pub fn open(&self, id: u64, interest: Interest) -> Result<Inbox, Failure> {
        let mut table = self.table.lock();
        if let Some(failure) = &table.failure {
            return Err(Failure::LinkLost(failure.to_string()));
        }
        let (inbox, receiver) = mpsc::channel(INBOX_MESSAGES);
        let route = Route { inbox, interest, questions: 0 };
        if Route::is_call(&&route) {
            table.waiting.drain(..).for_each(|question| drop(route.offer(question)));
        }
        table.routes.insert(id, route);
        Ok(receiver)
    }

    /// Returns the resource that nobody watches any more, if any.
    pub fn forget(&self, id: u64) -> Option<String> {
        let mut table = self.table.lock();
        let Interest::Resource(uri) = table.routes.remove(&id)?.interest else { return None };
        let same = |route: &Route| matches!(&route.interest, Interest::Resource(u) if *u == uri);
        (!table.routes.values().any(same)).then_some(uri)
    }

    pub fn deliver(&self, message: Message) {
        if Section::ALL.iter().any(|section| message.is(section.changed_notice())) {
            // At once, so that no call that follows the announcement goes unchecked.
            self.suspect();
            self.changed.notify_one();
            return drop(self.strays.try_send(message));
        }
        let mut table = self.table.lock();
        if message.method().is_none() {
            let route = message.id().and_then(our_id).and_then(|id| table.routes.get(&id));
            return drop(route.map(|route| route.inbox.try_send(Ok(message))));
        }
        if let Some(stray) = table.route(message, self.crowded) {
            drop(self.strays.try_send(stray));
        }
    }

    /// Fails the request that an unreadable message answered, if that can be told.
    pub fn fail(&self, id: Option<u64>, failure: Failure) {
        let table = self.table.lock();
        let only = || table.routes.values().next().filter(|_| table.routes.len() == 1);
        if let Some(route) = id.map_or_else(only, |id| table.routes.get(&id)) {
            drop(route.inbox.try_send(Err(failure)));
        }
    }

    pub fn suspect(&self) {
        self.doubts.fetch_add(1, Ordering::SeqCst);
    }

    pub fn open_calls(&self) -> usize {
        self.table.lock().routes.values().filter(Route::is_call).count()
    }

    /// Ends the link, and fails every request on it.
    pub fn close(&self, failure: Failure) {
        let mut table = self.table.lock();
        let failure = table.failure.get_or_insert(failure).clone();
        for route in std::mem::take(&mut table.routes).into_values() {
            drop(route.inbox.try_send(Err(failure.clone())));
        }
        self.closed.cancel();
    }
}

impl Table {
    /// Gives back a request or notification that nobody took.
    fn route(&mut self, message: Message, crowded: bool) -> Option<Message> {
        let named = match message.method().as_deref() {
            Some(notice::PROGRESS) => message.param(meta::PROGRESS_TOKEN),
            Some(notice::CANCELLED) => return None,
            _ => message.meta(meta::SUBSCRIPTION_ID),
        };
        if let Some(named) = named {
            return self.routes.get(&our_id(named)?)?.offer(message);
        }
        if message.is(notice::RESOURCE_UPDATED) {
            let updated = message.param("uri")?.as_str()?;
            let watches = |route: &&Route| matches!(&route.interest, Interest::Resource(uri) if is_within(&updated, uri));
            self.routes.values().filter(watches).for_each(|r| drop(r.offer(message.clone())));
            return None;
        }
        if message.is("ping") || crowded {
            return Some(message);
        }
        // Logs and legacy questions name no parent call. They go to the latest of the calls that
        // were asked least, and to nobody while calls of different callers are open.
        let calls = self.routes.values_mut().rev().filter(|route| Route::is_call(&&**route));
        let mut calls: Vec<_> = calls.collect();
        let one_caller =
            calls.windows(2).all(|pair| matches!(pair, [a, b] if a.interest == b.interest));
        match calls.iter_mut().min_by_key(|call| call.questions) {
            Some(call) if one_caller => {
                call.questions += usize::from(message.is_request());
                call.offer(message)
            }
            Some(_) => message.is_request().then_some(message),
            None if Feature::for_question(message.root()) == Some(Feature::Roots)
                && self.waiting.len() < MAX_WAITING_QUESTIONS =>
            {
                self.waiting.push(message);
                None
            }
            None => Some(message),
        }
    }
}

impl Route {
    fn is_call(self: &&Self) -> bool {
        matches!(self.interest, Interest::Call(_))
    }

    /// Always leaves room for the response. Gives back a request that did not fit.
    fn offer(&self, message: Message) -> Option<Message> {
        let large = message.root().raw().len() > LARGE_NOTICE_BYTES;
        let needed = if large { INBOX_MESSAGES - 4 } else { 2 };
        if self.inbox.capacity() < needed {
            return message.is_request().then_some(message);
        }
        drop(self.inbox.try_send(Ok(message)));
        None
    }
}

/// Our ids are integers; a few servers echo them as strings.
pub(crate) fn our_id(id: Node) -> Option<u64> {
    id.as_u64().or_else(|| id.as_str()?.parse().ok())
}

fn is_within(uri: &str, watched: &str) -> bool {
    let below = |rest: &str| rest.is_empty() || rest.starts_with(['/', '#', '?']);
    uri.strip_prefix(watched).is_some_and(|rest| watched.ends_with('/') || below(rest))
}
