//! What a client says that it can do.

use crate::{Node, Object, Revision};

const TASKS: &str = "io.modelcontextprotocol/tasks";
const APPS: &str = "io.modelcontextprotocol/ui";
/// Capabilities travel in session ids, which are headers.
const MAX_EXTRA_BYTES: usize = 1024;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Feature {
    Form,
    Url,
    Sampling,
    SamplingTools,
    Roots,
    Tasks,
}

impl Feature {
    /// The feature that this one refines, or itself.
    pub fn base(self) -> Self {
        if self == Self::SamplingTools { Self::Sampling } else { self }
    }

    /// What a client needs to answer a server's question; `None` if it is no known question.
    pub fn for_question(question: Node) -> Option<Self> {
        let param = |key| question.path(["params", key]).filter(|value| !value.is_null());
        match &*question.get_str("method")? {
            "elicitation/create" => match param("mode") {
                Some(mode) if mode.is_str("url") => Some(Self::Url),
                mode => mode.is_none_or(|mode| mode.is_str("form")).then_some(Self::Form),
            },
            "sampling/createMessage" if param("tools").is_some() => Some(Self::SamplingTools),
            "sampling/createMessage" => Some(Self::Sampling),
            "roots/list" => Some(Self::Roots),
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Capabilities {
    features: u8,
    /// Names and settings.
    extensions: Vec<(String, String)>,
    experimental: Vec<(String, String)>,
}

impl Capabilities {
    pub fn read(declared: Node) -> Self {
        let has = |path: &[&str]| declared.path(path).is_some_and(Node::is_object);
        let url = has(&["elicitation", "url"]);
        let features = [
            (Feature::Form, has(&["elicitation", "form"]) || (has(&["elicitation"]) && !url)),
            (Feature::Url, url),
            (Feature::Sampling, has(&["sampling"])),
            (Feature::SamplingTools, has(&["sampling", "tools"])),
            (Feature::Roots, has(&["roots"])),
            (Feature::Tasks, has(&["extensions", TASKS])),
        ];
        let mut room = MAX_EXTRA_BYTES;
        let mut extras = |section| {
            let members = declared.get(section).into_iter().flat_map(Node::members);
            let fitting = members.filter(|(name, settings)| {
                let left = room.checked_sub(name.len() + settings.raw().len() + 4);
                name != TASKS && left.map(|left| room = left).is_some()
            });
            fitting.map(|(name, settings)| (name.into_owned(), settings.compact())).collect()
        };
        Self {
            extensions: extras("extensions"),
            experimental: extras("experimental"),
            ..Self::of(features.into_iter().filter_map(|(feature, on)| on.then_some(feature)))
        }
    }

    pub fn of(features: impl IntoIterator<Item = Feature>) -> Self {
        let features = features.into_iter().fold(0, |bits, feature| bits | 1 << feature as u8);
        Self { features, ..Self::default() }
    }

    /// The most that any client could bring, so that a server shows all it has.
    pub fn everything() -> Self {
        let apps = (APPS.into(), r#"{"mimeTypes":["text/html;profile=mcp-app"]}"#.into());
        Self { features: u8::MAX, extensions: vec![apps], experimental: vec![] }
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.features & 1 << feature as u8 != 0
    }

    pub fn takes_questions(&self) -> bool {
        self.features & !(1 << Feature::Tasks as u8) != 0
    }

    pub fn without(&self, feature: Feature) -> Self {
        Self { features: self.features & !(1 << feature as u8), ..self.clone() }
    }

    /// Keeps the features that `allowed` has too, Apps, and the extras named in `listed`.
    pub fn within(&self, allowed: &Self, listed: &[String]) -> Self {
        let keep = |extras: &[(String, String)]| {
            let kept = extras.iter().filter(|(name, _)| is_passed(name, listed));
            kept.cloned().collect()
        };
        Self {
            features: self.features & allowed.features,
            extensions: keep(&self.extensions),
            experimental: keep(&self.experimental),
        }
    }

    /// The declaration, as far as `revision` can express it.
    pub fn to_json(&self, revision: Revision) -> String {
        let flag = |feature| self.has(feature).then_some("{}");
        let recent = revision >= Revision::V2025_11_25;
        let elicitation = if recent {
            let modes = Object::new().maybe_raw("form", flag(Feature::Form));
            modes.maybe_raw("url", flag(Feature::Url)).unless_empty()
        } else {
            flag(Feature::Form).map(str::to_owned)
        };
        let sampling = flag(Feature::Sampling).map(|_| {
            let tools = flag(Feature::SamplingTools).filter(|_| recent);
            Object::new().maybe_raw("tools", tools).finish()
        });
        let named = |extras: &[(String, String)]| {
            extras.iter().fold(Object::new(), |all, (name, settings)| all.raw(name, settings))
        };
        let tasks = flag(Feature::Tasks).filter(|_| revision.is_modern());
        Object::new()
            .maybe_raw("elicitation", elicitation)
            .maybe_raw("sampling", sampling)
            .maybe_raw("roots", flag(Feature::Roots))
            .maybe_raw("extensions", named(&self.extensions).maybe_raw(TASKS, tasks).unless_empty())
            .maybe_raw("experimental", named(&self.experimental).unless_empty())
            .finish()
    }

    /// Whether the gateway carries the extension or experimental capability `name`.
    pub fn carries(name: &str, listed: &[String], revision: Revision) -> bool {
        if name == TASKS { revision.is_modern() } else { is_passed(name, listed) }
    }
}

fn is_passed(name: &str, listed: &[String]) -> bool {
    name == APPS || listed.iter().any(|other| other == name)
}
