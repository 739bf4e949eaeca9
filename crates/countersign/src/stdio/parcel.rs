//! What the client wrote on one line, and the answer that it is owed.

use bytes::Bytes;
use wire::message::{self, error_object};
use wire::{Array, Json, Kind, Message, Method, meta};

pub(super) struct Parcel {
    pub bytes: Bytes,
    /// `None` for a batch, and for what cannot be read: the gateway refuses and records that.
    pub message: Option<Message>,
    pub owed: Owed,
}

/// Ids are JSON text.
pub(super) enum Owed {
    Nothing,
    Answer(Option<String>),
    Batch(Vec<String>),
}

impl Parcel {
    pub fn of(line: Vec<u8>) -> Self {
        let request_id = |message: &Message| {
            message.id().filter(|_| message.is_request()).map(|id| id.raw().to_owned())
        };
        let (message, owed) = match Json::parse(line.as_slice()) {
            Ok(json) if json.root().kind() == Kind::Array => {
                let members =
                    json.root().items().filter_map(|one| Message::new(one.to_json()).ok());
                (None, Owed::Batch(members.filter_map(|member| request_id(&member)).collect()))
            }
            json => match json.ok().and_then(|json| Message::new(json).ok()) {
                Some(message) => {
                    let owed =
                        request_id(&message).map_or(Owed::Nothing, |id| Owed::Answer(Some(id)));
                    (Some(message), owed)
                }
                None => (None, Owed::Answer(message::salvage_id(&line))),
            },
        };
        Self { bytes: line.into(), message, owed }
    }

    pub fn is(&self, method: Method) -> bool {
        self.message.as_ref().is_some_and(|message| message.is(method.as_str()))
    }

    /// The message, if it needs no session.
    pub fn modern(&self) -> Option<&Message> {
        self.message.as_ref().filter(|message| message.meta(meta::PROTOCOL_VERSION).is_some())
    }

    pub fn id(&self) -> Option<&str> {
        match &self.owed {
            Owed::Answer(id) => id.as_deref(),
            Owed::Nothing | Owed::Batch(_) => None,
        }
    }

    /// Answers every request in the parcel with the error object `error`.
    pub fn refusal(&self, error: &str) -> Option<String> {
        match &self.owed {
            Owed::Nothing => None,
            Owed::Batch(ids) if !ids.is_empty() => {
                Some(Array::of(ids.iter().map(|id| message::error(Some(id), error))))
            }
            Owed::Batch(_) | Owed::Answer(_) => Some(message::error(self.id(), error)),
        }
    }
}

pub(super) fn failure(id: Option<&str>, code: i64, sentence: &str) -> String {
    message::error(id, &error_object(code, sentence).finish())
}
