//! The one pass over a message's text.

use std::collections::HashSet;

use jiter::{Jiter, JiterError, Peek};

use super::node::string_at;
use super::{Kind, Slot};

pub const MAX_DEPTH: usize = 64;
pub const MAX_NODES: usize = 1_000_000;

/// Up to this many keys, comparing each pair beats hashing.
const FEW_KEYS: usize = 16;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum JsonError {
    #[error("the text is not UTF-8")]
    NotUtf8,
    #[error("the text is not JSON: {0}")]
    Syntax(String),
    #[error("the key {0:?} appears twice in one object")]
    DuplicateKey(String),
    #[error("the JSON nests deeper than the limit of {MAX_DEPTH} levels")]
    TooDeep,
    #[error("the JSON has more than the limit of {MAX_NODES} values and keys")]
    TooManyNodes,
}

impl From<JiterError> for JsonError {
    fn from(error: JiterError) -> Self {
        Self::Syntax(error.to_string())
    }
}

pub(super) fn scan(text: &str) -> Result<Vec<Slot>, JsonError> {
    if u32::try_from(text.len()).is_err() {
        return Err(JsonError::TooManyNodes);
    }
    let slots = Vec::with_capacity((text.len() / 8).min(64));
    let mut scanner = Scanner { text, jiter: Jiter::new(text.as_bytes()), slots };
    let first = scanner.jiter.peek()?;
    scanner.value(first, 0)?;
    scanner.jiter.finish()?;
    Ok(scanner.slots)
}

struct Scanner<'a> {
    text: &'a str,
    jiter: Jiter<'a>,
    slots: Vec<Slot>,
}

impl Scanner<'_> {
    fn value(&mut self, peek: Peek, depth: usize) -> Result<(), JsonError> {
        let index = self.slots.len();
        let start = self.jiter.current_index();
        self.push(start, start, false)?;
        let mut escaped = false;
        let kind = match peek {
            Peek::Null => self.jiter.known_null().map(|()| Kind::Null)?,
            Peek::True | Peek::False => self.jiter.known_bool(peek).map(|_| Kind::Bool)?,
            Peek::String => {
                escaped = memchr::memchr(b'\\', self.jiter.known_bytes()?).is_some();
                Kind::String
            }
            Peek::Array | Peek::Object if depth == MAX_DEPTH => return Err(JsonError::TooDeep),
            Peek::Array => self.array(depth).map(|()| Kind::Array)?,
            Peek::Object => self.object(depth).map(|()| Kind::Object)?,
            _ => self.jiter.known_number_bytes(peek).map(|_| Kind::Number)?,
        };
        let (end, next) = (self.jiter.current_index() as u32, self.slots.len() as u32);
        if let Some(slot) = self.slots.get_mut(index) {
            *slot = Slot { start: start as u32, end, next, kind, escaped };
        }
        Ok(())
    }

    fn array(&mut self, depth: usize) -> Result<(), JsonError> {
        let mut item = self.jiter.known_array()?;
        while let Some(peek) = item {
            self.value(peek, depth + 1)?;
            item = self.jiter.array_step()?;
        }
        Ok(())
    }

    fn object(&mut self, depth: usize) -> Result<(), JsonError> {
        let origin = self.text.as_ptr().addr();
        let locate = |key: &[u8]| (key.as_ptr().addr() - origin, key.len(), key.contains(&b'\\'));
        let first = self.slots.len();
        let mut count = 0;
        let mut key = self.jiter.next_object_bytes()?.map(locate);
        while let Some((start, length, escaped)) = key {
            self.push(start - 1, start + length + 1, escaped)?;
            let peek = self.jiter.peek()?;
            self.value(peek, depth + 1)?;
            count += 1;
            key = self.jiter.next_key_bytes()?.map(locate);
        }
        self.refuse_duplicates(first, count)
    }

    fn push(&mut self, start: usize, end: usize, escaped: bool) -> Result<(), JsonError> {
        if self.slots.len() == MAX_NODES {
            return Err(JsonError::TooManyNodes);
        }
        let next = self.slots.len() as u32 + 1;
        let (start, end) = (start as u32, end as u32);
        self.slots.push(Slot { start, end, next, kind: Kind::String, escaped });
        Ok(())
    }

    fn refuse_duplicates(&self, first: usize, count: usize) -> Result<(), JsonError> {
        let after = |key: &usize| self.slots.get(key + 1).map(|value| value.next as usize);
        let mut keys = std::iter::successors(Some(first), after)
            .take(count)
            .filter_map(|key| self.slots.get(key))
            .map(|slot| string_at(self.text, slot));
        let duplicate = if count <= FEW_KEYS {
            std::iter::from_fn(|| keys.next().map(|key| (key, keys.clone())))
                .find_map(|(key, mut later)| later.any(|other| other == key).then_some(key))
        } else {
            let mut seen = HashSet::with_capacity(count);
            keys.find_map(|key| seen.replace(key))
        };
        match duplicate {
            Some(key) => Err(JsonError::DuplicateKey(key.chars().take(80).collect())),
            None => Ok(()),
        }
    }
}
