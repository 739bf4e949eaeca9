//! Changing a few values of a document while the rest keeps its exact text.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::write::push_quoted;
use super::{Kind, Node};

/// Edits to the nodes of one document. Values are JSON text; a later edit of a value wins.
#[derive(Default)]
pub struct Patch<'a> {
    edits: BTreeMap<u32, Edit<'a>>,
}

enum Edit<'a> {
    Replace(Cow<'a, str>),
    Remove,
    Extend(Vec<(&'a str, Cow<'a, str>)>),
}

impl<'a> Patch<'a> {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn replace(&mut self, node: Node<'a>, json: impl Into<Cow<'a, str>>) {
        self.edits.insert(node.index, Edit::Replace(json.into()));
    }

    /// Takes a member's value, or an item, out of its container.
    pub fn remove(&mut self, node: Node<'a>) {
        self.edits.insert(node.index, Edit::Remove);
    }

    pub fn remove_key(&mut self, object: Node<'a>, key: &str) {
        if let Some(value) = object.get(key) {
            self.remove(value);
        }
    }

    /// Replaces a member of `object` where it stands, or adds it at the end.
    pub fn set(&mut self, object: Node<'a>, key: &'a str, json: impl Into<Cow<'a, str>>) {
        if let Some(value) = object.get(key) {
            return self.replace(value, json);
        }
        if let Edit::Extend(added) = self.edits.entry(object.index).or_insert(Edit::Extend(vec![]))
        {
            added.retain(|(other, _)| *other != key);
            added.push((key, json.into()));
        }
    }

    /// Whether `node`, or anything inside it, is edited.
    pub fn touches(&self, node: Node) -> bool {
        self.edits.range(node.index..node.slot().next).next().is_some()
    }

    pub fn render(&self, node: Node<'a>) -> String {
        let mut out = String::with_capacity(node.raw().len() + 256);
        self.write(node, &mut out);
        out
    }

    pub fn write(&self, node: Node<'a>, out: &mut String) {
        if !self.touches(node) {
            return out.push_str(node.raw());
        }
        match (self.edits.get(&node.index), node.kind()) {
            (Some(Edit::Replace(json)), _) => out.push_str(json),
            (edit, Kind::Object) => self.write_object(node, edit, out),
            (_, Kind::Array) => {
                out.push('[');
                for (position, item) in node.items().filter(|item| self.keeps(*item)).enumerate() {
                    out.push_str(if position == 0 { "" } else { "," });
                    self.write(item, out);
                }
                out.push(']');
            }
            _ => out.push_str(node.raw()),
        }
    }

    fn write_object(&self, object: Node<'a>, edit: Option<&Edit>, out: &mut String) {
        let mut separator = "";
        out.push('{');
        for (key, value) in object.entries().filter(|(_, value)| self.keeps(*value)) {
            out.push_str(std::mem::replace(&mut separator, ","));
            self.write(key, out);
            out.push(':');
            self.write(value, out);
        }
        if let Some(Edit::Extend(added)) = edit {
            for (key, json) in added {
                out.push_str(std::mem::replace(&mut separator, ","));
                push_quoted(out, key);
                out.push(':');
                out.push_str(json);
            }
        }
        out.push('}');
    }

    fn keeps(&self, node: Node) -> bool {
        !matches!(self.edits.get(&node.index), Some(Edit::Remove))
    }
}
