//! Legacy sessions.
//!
//! A session id is its own state, sealed to its caller and endpoint. So `initialize` stores
//! nothing, and a session outlives a restart. Memory is kept only for sessions that set a log
//! level, subscribe or listen.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::HeaderValue;
use parking_lot::Mutex;
use quick_cache::sync::Cache;
use store::{Key, Sealer};
use tokio::sync::mpsc;
use wire::{Capabilities, Digest, Json, LogLevel, Object, Reason, Refusal, Revision, headers};

use crate::client::Client;
use crate::stream::Order;

const SESSIONS_PER_CALLER: usize = 256;
const REMEMBERED_ENDS: usize = 65_536;
const IDLE: Duration = Duration::from_secs(8 * 60 * 60);

pub(crate) struct Sessions {
    seal: Sealer,
    /// By caller, least recently changed first.
    memories: Mutex<HashMap<Digest, VecDeque<Entry>>>,
    ended: Cache<Digest, ()>,
}

struct Entry {
    session: Digest,
    changed: Instant,
    memory: Arc<Mutex<Memory>>,
}

#[derive(Default)]
pub(crate) struct Memory {
    pub log_level: Option<LogLevel>,
    pub subscriptions: BTreeSet<String>,
    /// The open GET stream, which ends when this is dropped.
    pub stream: Option<mpsc::UnboundedSender<Order>>,
}

impl Sessions {
    pub fn new(key: &Key) -> Self {
        let ended = Cache::new(REMEMBERED_ENDS);
        Self { seal: key.sealer("session ids"), memories: Mutex::default(), ended }
    }

    /// The id of a session with `client`'s revision and capabilities.
    pub fn begin(&self, client: &Client) -> Option<HeaderValue> {
        let capabilities = client.capabilities.to_json(client.revision);
        let state = Object::new().str("v", client.revision.as_str()).raw("c", &capabilities);
        self.seal.seal(&binding(client), state.finish().as_bytes()).ok()?.try_into().ok()
    }

    /// Gives `client` what its session settled. A request without a session is served too.
    pub fn resume(&self, client: &mut Client) -> Result<(), Refusal> {
        let Some(id) = client.headers.get(headers::SESSION_ID) else { return Ok(()) };
        let session = Digest::of(id);
        let opened = id.to_str().ok().and_then(|id| self.seal.open(&binding(client), id));
        let state = opened.filter(|_| !self.ended.contains_key(&session));
        let state = state.and_then(|state| Json::parse(state).ok());
        let settled = state.as_ref().map(Json::root).and_then(|state| {
            Some((Revision::parse(&state.get_str("v")?)?, Capabilities::read(state.get("c")?)))
        });
        (client.revision, client.capabilities) = settled.ok_or_else(|| {
            Refusal::new(Reason::UnknownSession, "Session not found; send `initialize` again.")
        })?;
        client.session = Some(session);
        let memories = self.memories.lock();
        let mut own = memories.get(&client.principal.key).into_iter().flatten();
        let entry = own.find(|entry| entry.session == session);
        client.log_level = entry.and_then(|entry| entry.memory.lock().log_level);
        Ok(())
    }

    /// Requests without a session share one memory for each caller and endpoint.
    pub fn memory(&self, client: &Client) -> Arc<Mutex<Memory>> {
        let session = client.session.unwrap_or_else(|| Digest::of(binding(client)));
        let mut memories = self.memories.lock();
        if !memories.contains_key(&client.principal.key) {
            memories.retain(|_, own| {
                own.iter().any(|e| e.changed.elapsed() < IDLE || e.is_listening())
            });
        }
        let own = memories.entry(client.principal.key).or_default();
        let known = own.iter().position(|entry| entry.session == session);
        let memory = known.and_then(|at| own.remove(at)).map(|e| e.memory).unwrap_or_default();
        if own.len() >= SESSIONS_PER_CALLER {
            let quiet = own.iter().position(|entry| !entry.is_listening());
            own.remove(quiet.unwrap_or(0)).into_iter().for_each(Entry::end);
        }
        own.push_back(Entry { session, changed: Instant::now(), memory: memory.clone() });
        memory
    }

    pub fn end(&self, client: &Client) {
        let Some(session) = client.session else { return };
        self.ended.insert(session, ());
        if let Some(own) = self.memories.lock().get_mut(&client.principal.key) {
            let at = own.iter().position(|entry| entry.session == session);
            at.and_then(|at| own.remove(at)).into_iter().for_each(Entry::end);
        }
    }
}

impl Entry {
    fn is_listening(&self) -> bool {
        self.memory.lock().stream.as_ref().is_some_and(|stream| !stream.is_closed())
    }

    fn end(self) {
        self.memory.lock().stream = None;
    }
}

fn binding(client: &Client) -> Vec<u8> {
    [client.principal.key.as_ref(), client.path.as_bytes()].concat()
}
