//! The order of messages: what runs side by side, what waits, and what ends when.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use bytes::Bytes;
use http::StatusCode;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use wire::{MAX_MESSAGE_BYTES, Message, Method, Node, Object, code, message, meta, notice};

use super::endpoint::Endpoint;
use super::exchange::failed;
use super::launch::{Launcher, START_TIMEOUT};
use super::lines::Line;
use super::mirrors::Mirrors;
use super::parcel::{Owed, Parcel, failure};
use super::say;
use super::session::{Session, Sessions};
use wire::message::salvage_id;

/// Each takes a connection, and some systems allow a process 256 files. Further ones wait.
const OPEN_REQUESTS: usize = 128;
/// For a message that holds up those behind it.
const IN_TURN_TIMEOUT: Duration = START_TIMEOUT.saturating_add(Duration::from_secs(10));
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

pub(super) struct Relay {
    pub endpoint: Endpoint,
    pub launcher: Option<Launcher>,
    pub mirrors: Mirrors,
    pub sessions: Sessions,
    output: mpsc::Sender<String>,
    connections: Semaphore,
    /// The ids of the gateway's requests that the client has yet to answer.
    questions: Mutex<HashSet<String>>,
    input_ended: CancellationToken,
}

#[derive(Default)]
struct InFlight {
    tasks: JoinSet<Option<String>>,
    by_id: HashMap<String, Open>,
}

struct Open {
    task: AbortHandle,
    is_modern: bool,
}

impl Relay {
    pub fn new(
        endpoint: Endpoint,
        launcher: Option<Launcher>,
        output: mpsc::Sender<String>,
    ) -> Arc<Self> {
        Arc::new(Self {
            endpoint,
            launcher,
            mirrors: Mirrors::default(),
            sessions: Sessions::default(),
            output,
            connections: Semaphore::new(OPEN_REQUESTS),
            questions: Mutex::default(),
            input_ended: CancellationToken::new(),
        })
    }

    /// Relays until the input has ended and every request has its answer.
    pub async fn serve(self: &Arc<Self>, mut input: mpsc::Receiver<Line>) {
        // The relay stays up after a failure, so that the client hears why in its answers.
        if let Some(launcher) = &self.launcher
            && let Err(error) = launcher.ensure().await
        {
            say(&format!("{error:#}"));
        }
        let mut listener = JoinSet::new();
        let mut in_flight = InFlight::default();
        while let Some(line) = input.recv().await {
            in_flight.forget_finished();
            let parcel = match line {
                Line::Whole(text) => Parcel::of(text),
                Line::TooLong(edges) => {
                    self.refuse_too_long(&edges).await;
                    continue;
                }
            };
            let opens = parcel.message.as_ref().is_some_and(|one| one.is(notice::INITIALIZED));
            self.accept(parcel, &mut in_flight).await;
            if opens && listener.is_empty() {
                listener.spawn(self.clone().listen());
            }
        }
        self.input_ended.cancel();
        let unanswered = std::mem::take(&mut *self.questions.lock());
        for id in unanswered {
            self.give_up_on(&id).await;
        }
        while in_flight.tasks.join_next().await.is_some() {}
    }

    /// Ends the session, if there is one.
    pub async fn close(self: Arc<Self>) {
        if let Some(session) = self.sessions.current().filter(|session| session.has_id()) {
            let end =
                self.endpoint.send(http::Method::DELETE, session.headers.clone(), Bytes::new());
            drop(timeout(FAREWELL_TIMEOUT, end).await);
        }
    }

    /// Hands the client a notification or a question.
    pub async fn pass_on(&self, message: &Message) {
        if let Some(id) = message.id().map(Node::raw) {
            self.questions.lock().insert(id.to_owned());
            if self.input_ended.is_cancelled() {
                return self.give_up_on(id).await;
            }
        }
        self.write(Some(message.root().raw().to_owned())).await;
    }

    async fn accept(self: &Arc<Self>, parcel: Parcel, in_flight: &mut InFlight) {
        match (&parcel.message, &parcel.owed) {
            (Some(message), Owed::Nothing) if message.is(notice::CANCELLED) => {
                let id = message.param("requestId").map(Node::raw);
                let open = id.and_then(|id| in_flight.by_id.remove(id));
                // Closing the stream cancels a modern request, and only mutes a legacy one.
                open.iter().for_each(|open| open.task.abort());
                if open.map_or(self.sessions.current().is_some(), |open| !open.is_modern) {
                    self.send_in_turn(&parcel).await;
                }
            }
            (Some(message), Owed::Nothing) => {
                message.id().map(|id| self.questions.lock().remove(id.raw()));
                self.send_in_turn(&parcel).await;
            }
            _ if parcel.is(Method::Initialize) => self.send_in_turn(&parcel).await,
            _ => {
                let (id, is_modern) = (parcel.id().map(String::from), parcel.modern().is_some());
                let task = in_flight.tasks.spawn(self.clone().request(parcel));
                in_flight.by_id.extend(id.map(|id| (id, Open { task, is_modern })));
            }
        }
    }

    /// Nothing that the client wrote later can overtake this.
    async fn send_in_turn(&self, parcel: &Parcel) {
        let late = |_| failed(parcel, &anyhow!("The gateway did not answer in time."));
        self.write(timeout(IN_TURN_TIMEOUT, self.exchange(parcel)).await.unwrap_or_else(late))
            .await;
    }

    /// Returns the id that it has answered.
    async fn request(self: Arc<Self>, parcel: Parcel) -> Option<String> {
        let _connection = self.connections.acquire().await;
        let answer = tokio::select! {
            answer = self.exchange(&parcel) => answer,
            () = self.input_ended.cancelled(), if parcel.is(Method::Listen) => {
                parcel.id().map(end_of_subscription)
            }
        };
        self.write(answer).await;
        parcel.id().map(String::from)
    }

    async fn refuse_too_long(&self, edges: &[u8]) {
        let sentence =
            format!("The message is larger than the limit of {} MiB.", MAX_MESSAGE_BYTES >> 20);
        say(&sentence);
        match salvage_id(edges) {
            Some(id) if self.questions.lock().contains(&id) => {
                self.fail_question(&id, &sentence).await
            }
            id => self.write(Some(failure(id.as_deref(), code::INVALID_REQUEST, &sentence))).await,
        }
    }

    async fn give_up_on(&self, question: &str) {
        self.fail_question(question, "The client has left.").await;
    }

    /// Answers in the client's place, so that the call which asked does not wait in vain.
    async fn fail_question(&self, id: &str, sentence: &str) {
        self.questions.lock().remove(id);
        let headers = self.sessions.current().map(|session| session.headers.clone());
        let answer = failure(Some(id), code::INTERNAL, sentence);
        let post = self.endpoint.post(headers.unwrap_or_default(), answer.into());
        drop(timeout(FAREWELL_TIMEOUT, post).await);
    }

    /// Keeps the current session's stream of unsolicited messages open.
    async fn listen(self: Arc<Self>) {
        let mut changes = self.sessions.changes();
        let mut pause = FIRST_PAUSE;
        loop {
            let Some(session) = changes.borrow_and_update().clone() else { return };
            let attempt = async {
                match self.follow_session(&session).await {
                    Some(StatusCode::METHOD_NOT_ALLOWED) => std::future::pending().await,
                    Some(StatusCode::OK) => pause = FIRST_PAUSE,
                    status => {
                        pause = (pause * 2).min(LONGEST_PAUSE);
                        if status == Some(StatusCode::NOT_FOUND) {
                            sleep(pause).await;
                            return drop(self.sessions.renew(&self.endpoint, &session).await);
                        }
                    }
                }
                sleep(pause).await;
            };
            tokio::select! {
                () = attempt => {}
                _ = changes.changed() => {}
            }
        }
    }

    async fn follow_session(&self, session: &Session) -> Option<StatusCode> {
        let open = self.endpoint.send(http::Method::GET, session.headers.clone(), Bytes::new());
        let mut reply = open.await.ok()?;
        while let Ok(Some(json)) = reply.next().await {
            if let Some(message) = Message::new(json).ok().filter(|one| one.method().is_some()) {
                self.pass_on(&message).await;
            }
        }
        Some(reply.status)
    }

    async fn write(&self, message: Option<String>) {
        if let Some(message) = message {
            drop(self.output.send(message).await);
        }
    }
}

impl InFlight {
    fn forget_finished(&mut self) {
        while let Some(ended) = self.tasks.try_join_next() {
            // The client may have used the id again.
            if let Ok(Some(id)) = ended
                && self.by_id.get(&id).is_some_and(|open| open.task.is_finished())
            {
                self.by_id.remove(&id);
            }
        }
    }
}

fn end_of_subscription(id: &str) -> String {
    let meta = Object::new().raw(meta::SUBSCRIPTION_ID, id).finish();
    message::result(id, &Object::new().str("resultType", "complete").raw("_meta", &meta).finish())
}
