//! Finding the schemas inside a JSON Schema.

use crate::{Kind, Node};

/// Keywords whose value is a schema or a list of schemas.
const APPLICATORS: &[&str] = &[
    "additionalItems",
    "additionalProperties",
    "allOf",
    "anyOf",
    "contains",
    "contentSchema",
    "else",
    "if",
    "items",
    "not",
    "oneOf",
    "prefixItems",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
];

/// Keywords whose value maps names to schemas.
const MAPS: &[&str] = &[
    "$defs",
    "definitions",
    "dependencies",
    "dependentSchemas",
    "patternProperties",
    "properties",
];

/// The object schemas directly inside `schema`, each with its keyword.
pub fn children(schema: Node<'_>) -> Vec<(&'static str, Node<'_>)> {
    let mut found = Vec::new();
    for (key, value) in schema.members() {
        if let Some(keyword) = MAPS.iter().find(|keyword| **keyword == key) {
            found.extend(value.members().map(|(_, child)| (*keyword, child)));
        } else if let Some(keyword) = APPLICATORS.iter().find(|keyword| **keyword == key) {
            found.extend(value.items().chain([value]).map(|child| (*keyword, child)));
        }
    }
    found.retain(|(_, child)| child.kind() == Kind::Object);
    found
}

/// `schema` and every object schema inside it. References are not followed.
pub fn all(schema: Node<'_>) -> impl Iterator<Item = Node<'_>> {
    let mut pending = vec![schema];
    std::iter::from_fn(move || {
        let next = pending.pop()?;
        pending.extend(children(next).into_iter().map(|(_, child)| child));
        Some(next)
    })
}

/// The members of a schema's `properties`.
pub fn properties(schema: Node<'_>) -> impl Iterator<Item = (std::borrow::Cow<'_, str>, Node<'_>)> {
    schema.get("properties").into_iter().flat_map(Node::members)
}
