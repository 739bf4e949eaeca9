//! The decision, and the proof that it was made.

use std::sync::Arc;

use config::Tier;
use wire::text::{excerpt, fold_case};
use wire::{Json, Method, Node, Object, Reason, Refusal, Section};

use crate::expression::Scope;
use crate::rules::{self, Rule};
use crate::{Item, Policy, Server, Subject, Uri, arguments};

/// Parameters that MCP defines. The gateway writes these itself, and passes the rest on.
const KNOWN_PARAMETERS: &[&str] = &[
    "_meta",
    "argument",
    "arguments",
    "context",
    "cursor",
    "inputResponses",
    "name",
    "ref",
    "requestState",
    "task",
    "taskId",
    "uri",
];

/// Everything that a caller can ask of a server.
#[derive(Clone)]
pub enum Action {
    /// A tool call, or getting a prompt.
    Use(Arc<Item>),
    Read(Arc<Server>, Uri),
    Subscribe(Arc<Server>, Uri),
    ListResources {
        server: Arc<Server>,
        cursor: Option<String>,
    },
    /// Completing an argument of a prompt or a template.
    Complete(Arc<Item>),
    /// A `tasks/*` method, or [`Method::Listen`], on a task that `tool` began.
    Task {
        tool: Arc<Item>,
        method: Method,
        id: String,
    },
}

/// When and where a call is made.
#[derive(Clone, Copy)]
pub struct Occasion<'a> {
    /// Seconds since the epoch.
    pub now: i64,
    /// The endpoint's path.
    pub channel: &'a str,
}

/// A request that passed every check, in the form in which it will be sent.
pub struct Allowed {
    item: Arc<Item>,
    method: Method,
    name: String,
    arguments: Option<Json>,
    params: String,
    rules: Vec<Arc<Rule>>,
}

impl Policy {
    /// `params` are the client's own.
    pub fn decide(
        &self,
        subject: &Subject,
        action: &Action,
        params: Option<Node>,
        occasion: Occasion,
    ) -> Result<Allowed, Refusal> {
        let (item, method) = (action.item(), action.method());
        let param = |key| params.and_then(|params| params.get(key)).filter(|v| !v.is_null());
        item.admit(subject)?;
        let arguments = match action {
            Action::Use(_) => arguments::complete(&item, subject, param("arguments"))?,
            Action::Read(_, uri) | Action::Subscribe(_, uri) => Some(uri_argument(uri)?),
            _ => None,
        };
        let given = arguments.as_ref().map(Json::root);
        let rules = judge(subject, action, &item, given, occasion)?;
        let name = match action {
            Action::Task { id, .. } => id.clone(),
            _ => item.name.clone(),
        };
        let own = Object::with_capacity(given.map_or(0, |given| given.raw().len()) + 96);
        let own = match action {
            Action::Use(_) => own.str("name", &name).maybe_raw("arguments", given.map(Node::raw)),
            Action::Read(..) | Action::Subscribe(..) => own.str("uri", &name),
            Action::ListResources { cursor, .. } => own.maybe_str("cursor", cursor.as_ref()),
            Action::Task { .. } => own.str("taskId", &name),
            Action::Complete(_) => own
                .raw("ref", &reference(&item))
                .maybe_raw("argument", param("argument").map(Node::raw))
                .maybe_raw("context", param("context").map(Node::raw)),
        };
        let params = with_unknown_parameters(own, params)?.finish();
        Ok(Allowed { item, method, name, arguments, params, rules })
    }

    /// Whether `subject` could read this resource, so may be shown it or its name.
    pub fn may_read(
        &self,
        subject: &Subject,
        server: &Arc<Server>,
        uri: &str,
        occasion: Occasion,
    ) -> bool {
        Uri::parse(uri).is_ok_and(|uri| {
            self.decide(subject, &Action::Read(server.clone(), uri), None, occasion).is_ok()
        })
    }
}

impl Action {
    pub fn item(&self) -> Arc<Item> {
        match self {
            Self::Use(item) | Self::Complete(item) | Self::Task { tool: item, .. } => item.clone(),
            Self::Read(server, uri) | Self::Subscribe(server, uri) => server.resource(uri).into(),
            Self::ListResources { server, .. } => server.resources().into(),
        }
    }

    pub fn method(&self) -> Method {
        match self {
            Self::Use(item) if item.section == Section::Tools => Method::CallTool,
            Self::Use(_) => Method::GetPrompt,
            Self::Read(..) => Method::ReadResource,
            Self::Subscribe(..) => Method::Subscribe,
            Self::ListResources { .. } => Method::ListResources,
            Self::Complete(_) => Method::Complete,
            Self::Task { method, .. } => *method,
        }
    }
}

impl Item {
    /// The resolve step. What a caller was never granted does not exist for them.
    pub fn admit(&self, subject: &Subject) -> Result<(), Refusal> {
        let why = if !self.is_granted(subject) {
            let broken = |rule: &Arc<Rule>| Some((rule.clone(), subject.is_meant_by(rule).err()?));
            match self.rules.iter().find_map(broken) {
                Some((rule, error)) => format!("the `who` of rule {} failed: {error}", rule.name()),
                None => "no allow rule accepts this caller".into(),
            }
        } else if let Some(why) = self.withheld() {
            format!("withheld: {why}")
        } else if let Some(why) = self.server.unreviewed {
            return Err(self.drifted().detail(why));
        } else {
            return Ok(());
        };
        Err(Self::unknown(self.section).detail(why))
    }

    /// The same words whether it is absent or forbidden.
    pub fn unknown(section: Section) -> Refusal {
        let (reason, noun) = match section {
            Section::Tools => (Reason::UnknownTool, "tool"),
            Section::Prompts => (Reason::UnknownPrompt, "prompt"),
            Section::Templates => (Reason::UnknownResource, "resource"),
        };
        Refusal::new(reason, format!("Unknown {noun}; list the {noun}s to see what is available."))
    }

    pub fn drifted(&self) -> Refusal {
        let message = format!(
            "`{}` has changed since it was reviewed; it works again once the operator runs \
             `countersign review`.",
            excerpt(&self.qualified(), 120)
        );
        Refusal::new(Reason::Drifted, message)
    }
}

impl Allowed {
    pub fn item(&self) -> &Arc<Item> {
        &self.item
    }

    pub fn method(&self) -> Method {
        self.method
    }

    /// The server's own name for the tool, prompt, resource or task.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn arguments(&self) -> Option<Node<'_>> {
        self.arguments.as_ref().map(Json::root)
    }

    /// The request's parameters, but for `_meta` and the members of a later round.
    pub fn params(&self) -> &str {
        &self.params
    }

    pub fn rules(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().map(|rule| rule.name())
    }

    /// Whether sending it can change anything.
    pub fn has_effects(&self) -> bool {
        self.item.tier != Tier::Read && !matches!(self.method, Method::GetTask | Method::Listen)
    }
}

/// Scopes, arguments, rules and tier. Returns the rules that applied.
fn judge(
    subject: &Subject,
    action: &Action,
    item: &Item,
    given: Option<Node>,
    occasion: Occasion,
) -> Result<Vec<Arc<Rule>>, Refusal> {
    let scope = Scope::of_call(subject, item, given, occasion);
    if !matches!(action, Action::Use(_) | Action::Read(..) | Action::Subscribe(..)) {
        arguments::check_scopes(item, subject, None)?;
        return rules::judge(item, subject, None);
    }
    let scopes = arguments::check_scopes(item, subject, Some(&scope));
    // Arguments that name no object to authorize are best explained by the schema.
    if !scopes.as_ref().is_err_and(|refusal| refusal.reason == Reason::MissingScope) {
        arguments::check(item, given)?;
    }
    scopes?;
    let applying = rules::judge(item, subject, Some(&scope))?;
    rules::require_no_person(item, &applying)?;
    Ok(applying)
}

fn uri_argument(uri: &Uri) -> Result<Json, Refusal> {
    let text = Object::new().str("uri", &uri.normal()).finish();
    Json::parse(text).map_err(|error| Refusal::new(Reason::InvalidParams, error.to_string()))
}

fn reference(item: &Item) -> String {
    match item.section {
        Section::Templates => Object::new().str("type", "ref/resource").str("uri", &item.name),
        _ => Object::new().str("type", "ref/prompt").str("name", &item.name),
    }
    .finish()
}

fn with_unknown_parameters(mut own: Object, params: Option<Node>) -> Result<Object, Refusal> {
    let members = params.into_iter().flat_map(Node::members);
    for (key, value) in members.filter(|(key, _)| !KNOWN_PARAMETERS.contains(&key.as_ref())) {
        // A lenient server would take `Arguments` for the `arguments` that were checked.
        let folded = fold_case(&key);
        if let Some(known) = KNOWN_PARAMETERS.iter().find(|known| fold_case(known) == folded) {
            let message = format!("The parameter `{key}` must be spelled `{known}`.");
            return Err(Refusal::new(Reason::InvalidParams, message));
        }
        own = own.raw(&key, value.raw());
    }
    Ok(own)
}
