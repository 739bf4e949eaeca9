//! A legacy client's session, which HTTP has and stdio does not.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue};
use tokio::sync::{Mutex, watch};
use wire::headers::{PROTOCOL_VERSION, SESSION_ID, encode};
use wire::{Message, message, notice};

use super::endpoint::Endpoint;

pub(super) struct Session {
    pub headers: HeaderMap,
    /// The client's `initialize`.
    greeting: Bytes,
}

#[derive(Default)]
pub(super) struct Sessions {
    current: watch::Sender<Option<Arc<Session>>>,
    renewing: Mutex<()>,
}

impl Session {
    /// `None` if `answer` does not accept the greeting.
    pub fn new(greeting: Bytes, id: Option<HeaderValue>, answer: &Message) -> Option<Self> {
        let version = encode(&answer.result()?.get_str("protocolVersion")?);
        let headers =
            id.map(|id| (SESSION_ID, id)).into_iter().chain([(PROTOCOL_VERSION, version)]);
        Some(Self { headers: headers.collect(), greeting })
    }

    pub fn has_id(&self) -> bool {
        self.headers.contains_key(SESSION_ID)
    }
}

impl Sessions {
    pub fn current(&self) -> Option<Arc<Session>> {
        self.current.borrow().clone()
    }

    pub fn changes(&self) -> watch::Receiver<Option<Arc<Session>>> {
        self.current.subscribe()
    }

    pub fn begin(&self, session: Session) {
        self.current.send_replace(Some(Arc::new(session)));
    }

    /// Replaces a session that the gateway has forgotten, once for all who find that out.
    pub async fn renew(&self, endpoint: &Endpoint, lost: &Arc<Session>) -> Option<Arc<Session>> {
        let _turn = self.renewing.lock().await;
        if Arc::ptr_eq(&self.current()?, lost) {
            let mut reply = endpoint.post(HeaderMap::new(), lost.greeting.clone()).await.ok()?;
            let answer = reply.answer().await?;
            let session = Session::new(lost.greeting.clone(), reply.session, &answer)?;
            let initialized = message::notification(notice::INITIALIZED, "{}");
            endpoint.post(session.headers.clone(), initialized.into()).await.ok()?;
            self.begin(session);
        }
        self.current()
    }
}
