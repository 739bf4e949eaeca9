//! The document as an untyped tree, for finding where a key was written.

use std::fmt;

use indexmap::IndexMap;
use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use crate::{Located, Place};

pub type Outline = Located<Shape>;

pub enum Shape {
    Empty,
    Bool,
    Integer(i128),
    Float,
    Text(String),
    List(Vec<Outline>),
    /// Each value with the place of its key.
    Map(IndexMap<String, (Place, Outline)>),
}

impl Default for Outline {
    fn default() -> Self {
        Self { value: Shape::Empty, place: Place::default() }
    }
}

/// What was not written is found at its parent, so that there is always a place to point at.
impl Outline {
    pub(crate) fn at(&self, key: &str) -> &Self {
        self.entry(key).map_or(self, |(_, value)| value)
    }

    pub(crate) fn item(&self, index: usize) -> &Self {
        match &self.value {
            Shape::List(items) => items.get(index).unwrap_or(self),
            _ => self,
        }
    }

    pub(crate) fn key(&self, key: &str) -> Place {
        self.entry(key).map_or(self.place, |(place, _)| *place)
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.entry(key).is_some()
    }

    fn entry(&self, key: &str) -> Option<&(Place, Self)> {
        match &self.value {
            Shape::Map(entries) => entries.get(key),
            _ => None,
        }
    }
}

impl<'de> Deserialize<'de> for Shape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyShape)
    }
}

struct AnyShape;

impl<'de> Visitor<'de> for AnyShape {
    type Value = Shape;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a YAML value")
    }

    fn visit_unit<E: Error>(self) -> Result<Shape, E> {
        Ok(Shape::Empty)
    }

    fn visit_bool<E: Error>(self, _: bool) -> Result<Shape, E> {
        Ok(Shape::Bool)
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Shape, E> {
        Ok(Shape::Integer(number.into()))
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Shape, E> {
        Ok(Shape::Integer(number.into()))
    }

    fn visit_i128<E: Error>(self, number: i128) -> Result<Shape, E> {
        Ok(Shape::Integer(number))
    }

    fn visit_u128<E: Error>(self, number: u128) -> Result<Shape, E> {
        Ok(number.try_into().map_or(Shape::Float, Shape::Integer))
    }

    fn visit_f64<E: Error>(self, _: f64) -> Result<Shape, E> {
        Ok(Shape::Float)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Shape, E> {
        Ok(Shape::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Shape, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose());
        items.collect::<Result<_, _>>().map(Shape::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Shape, A::Error> {
        let mut entries = IndexMap::new();
        while let Some((key, value)) = map.next_entry::<Located<String>, _>()? {
            // To YAML, `1` and `"1"` are different keys.
            if entries.contains_key(&key.value) {
                return Err(A::Error::custom(format!("duplicate key `{}`", key.value)));
            }
            entries.insert(key.value, (key.place, value));
        }
        Ok(Shape::Map(entries))
    }
}
