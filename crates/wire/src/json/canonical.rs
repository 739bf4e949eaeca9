//! Forms of a value that do not depend on how it was laid out.

use super::write::push_quoted;
use super::{Kind, Node};
use crate::Digest;

impl Node<'_> {
    /// The same for any key order, spacing or escaping. Numbers count as written, because
    /// rounding them (as RFC 8785 does) would give 2^53 and 2^53 + 1 one digest.
    pub fn digest(self) -> Digest {
        let mut text = String::with_capacity(self.raw().len());
        self.lay_out(Layout::Sorted, &mut text);
        Digest::of(text)
    }

    /// On one line, with keys in their order.
    pub fn compact(self) -> String {
        let mut text = String::with_capacity(self.raw().len());
        self.lay_out(Layout::Compact, &mut text);
        text
    }

    /// One value a line, with keys in their order.
    pub fn pretty(self) -> String {
        let mut text = String::new();
        self.lay_out(Layout::Indented(0), &mut text);
        text
    }

    fn lay_out(self, layout: Layout, out: &mut String) {
        let (open, close, mut children): (_, _, Vec<_>) = match self.kind() {
            Kind::Object => ('{', '}', self.members().map(|(k, v)| (Some(k), v)).collect()),
            Kind::Array => ('[', ']', self.items().map(|item| (None, item)).collect()),
            Kind::String => return push_quoted(out, &self.as_str().unwrap_or_default()),
            _ => return out.push_str(self.raw()),
        };
        if matches!(layout, Layout::Sorted) && self.is_object() {
            children.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        }
        out.push(open);
        for (position, (key, value)) in children.iter().enumerate() {
            out.push_str(if position == 0 { "" } else { "," });
            layout.inner().break_line(out);
            if let Some(key) = key {
                push_quoted(out, key);
                out.push_str(if matches!(layout, Layout::Indented(_)) { ": " } else { ":" });
            }
            value.lay_out(layout.inner(), out);
        }
        if !children.is_empty() {
            layout.break_line(out);
        }
        out.push(close);
    }
}

#[derive(Clone, Copy)]
enum Layout {
    Sorted,
    Compact,
    Indented(usize),
}

impl Layout {
    fn inner(self) -> Self {
        match self {
            Self::Indented(level) => Self::Indented(level + 1),
            flat => flat,
        }
    }

    fn break_line(self, out: &mut String) {
        if let Self::Indented(level) = self {
            out.push('\n');
            out.extend(std::iter::repeat_n("  ", level));
        }
    }
}
