//! CEL: conditions, bound values, and text with expressions in braces.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, OnceLock};

use cel::common::ast::{EntryExpr, Expr, LiteralValue, operators};
use cel::common::types::{
    CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelTimestamp,
    CelUInt,
};
use cel::common::value::{CowVal, Val};
use cel::context::VariableResolver;
use cel::{Context, Env, IdedExpr, Program, RuntimeOptions, Value, extensions};
use wire::text::excerpt;
use wire::{Kind, Node};

use crate::{Checked, Item, Occasion, Subject};

/// Loops over a caller's arguments must end soon.
const MAX_ITERATIONS: u64 = 200_000;
/// From here on a double skips integers.
const EXACT: f64 = 9_007_199_254_740_992.0;
const MAX_SOURCE_BYTES: usize = 8 * 1024;
const USER_FIELDS: &[&str] = &["id", "issuer", "tenant", "roles", "scopes", "claims"];
const TOOL_FIELDS: &[&str] = &["server", "name", "tier", "data", "trust", "outbound", "owner"];

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    for extension in [extensions::strings, extensions::sets] {
        // These only fail when declared twice.
        let _ = env.add_extension(extension);
    }
    env.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    Arc::new(env)
});

pub(crate) type Owned = Box<dyn Val>;

/// Which variables an expression may name.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sees {
    Caller,
    Call,
    Facts,
}

impl Sees {
    fn variables(self) -> &'static [&'static str] {
        match self {
            Self::Caller => &["user", "client"],
            Self::Call => &["user", "client", "args", "tool", "channel", "now"],
            Self::Facts => &["user", "client", "args", "facts", "tool", "channel", "now"],
        }
    }
}

pub(crate) struct Expression {
    program: Program,
    /// Each chain of fields under `args` that it names.
    pub arguments: Vec<Vec<String>>,
    /// The facts that it names.
    pub facts: Vec<String>,
}

impl Expression {
    pub fn compile(source: &str, sees: Sees) -> Result<Self, String> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(format!("an expression may have at most {MAX_SOURCE_BYTES} bytes"));
        }
        let program = ENV.compile(source).map_err(|errors| {
            let first = errors.errors.first().map(|error| excerpt(&error.msg, 200));
            format!("this is not a CEL expression: {}", first.unwrap_or_default())
        })?;
        let mut names = Names { sees, local: vec![], arguments: vec![], facts: vec![] };
        names.visit(program.expression())?;
        Ok(Self { program, arguments: names.arguments, facts: names.facts })
    }

    pub fn holds(&self, scope: &Scope) -> Result<bool, String> {
        match self.evaluate(scope)? {
            Value::Bool(verdict) => Ok(verdict),
            _ => Err("the condition gave neither true nor false".into()),
        }
    }

    /// The value as JSON. Absent and `null` are errors: they would bind to nobody.
    pub fn json(&self, scope: &Scope) -> Result<String, String> {
        fn write(value: &Value) -> Result<String, String> {
            match value {
                Value::String(text) => Ok(wire::quote(text)),
                Value::List(items) => {
                    items.iter().map(write).collect::<Result<Vec<_>, _>>().map(wire::Array::of)
                }
                other => scalar(other),
            }
        }
        write(&self.evaluate(scope)?)
    }

    /// `None` for a value that is not a whole number that can be added up exactly.
    pub fn integer(&self, scope: &Scope) -> Result<Option<i64>, String> {
        Ok(match self.evaluate(scope)? {
            Value::Int(number) => Some(number),
            Value::UInt(number) => number.try_into().ok(),
            Value::Float(n) if n.fract() == 0.0 && n.abs() < EXACT => Some(n as i64),
            _ => None,
        })
    }

    fn evaluate(&self, scope: &Scope) -> Result<Value, String> {
        let mut context = Context::with_env(ENV.clone());
        context.set_variable_resolver(scope);
        self.program.execute(&context).map_err(|error| excerpt(&error.to_string(), 200))
    }
}

fn scalar(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) => Ok(text.to_string()),
        Value::Int(number) => Ok(number.to_string()),
        Value::UInt(number) => Ok(number.to_string()),
        // A larger one stands for many numbers.
        Value::Float(number) if number.abs() < EXACT => Ok(number.to_string()),
        Value::Bool(flag) => Ok(flag.to_string()),
        _ => Err("the value is not a text, an exact number or a boolean".into()),
    }
}

/// Text such as `issue.create:{args.repo}`.
pub(crate) struct Template {
    parts: Vec<(String, Option<Expression>)>,
}

impl Template {
    pub fn compile(mut source: &str, sees: Sees) -> Result<Self, String> {
        let mut parts = Vec::new();
        while let Some((text, rest)) = source.split_once('{') {
            let (inner, rest) = rest.split_once('}').ok_or("a `{` has no closing `}`")?;
            parts.push((text.to_owned(), Some(Expression::compile(inner, sees)?)));
            source = rest;
        }
        parts.push((source.to_owned(), None));
        Ok(Self { parts })
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        self.parts.iter().filter_map(|(_, expression)| expression.as_ref())
    }

    pub fn render(&self, scope: &Scope) -> Result<String, String> {
        self.parts.iter().try_fold(String::new(), |out, (text, expression)| match expression {
            Some(expression) => Ok(out + text + &scalar(&expression.evaluate(scope)?)?),
            None => Ok(out + text),
        })
    }
}

/// The variables of one evaluation. Each is converted when first named.
pub(crate) struct Scope<'a> {
    subject: &'a Subject,
    call: Option<(&'a Checked, Occasion<'a>)>,
    args: OnceLock<Box<dyn Val + 'a>>,
    facts: OnceLock<Box<dyn Val + 'a>>,
}

impl<'a> Scope<'a> {
    pub fn of_caller(subject: &'a Subject) -> Self {
        Self { subject, call: None, args: OnceLock::new(), facts: OnceLock::new() }
    }

    pub fn of_call(subject: &'a Subject, checked: &'a Checked, occasion: Occasion<'a>) -> Self {
        Self { call: Some((checked, occasion)), ..Self::of_caller(subject) }
    }
}

impl VariableResolver for Scope<'_> {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        let owned = |value| Some(CowVal::Owned(value));
        match (variable, self.call) {
            ("user", _) => Some(CowVal::Borrowed(self.subject.user.as_ref())),
            ("client", _) => owned(text(self.subject.caller.client.as_deref().unwrap_or_default())),
            ("args", Some((checked, _))) => {
                let convert = || checked.arguments().map_or_else(|| map([]), from_node);
                Some(CowVal::Borrowed(self.args.get_or_init(convert).as_ref()))
            }
            ("facts", Some((checked, _))) => {
                let each = checked
                    .facts
                    .iter()
                    .map(|(name, json)| (name.as_str().into(), from_node(json.root())));
                Some(CowVal::Borrowed(self.facts.get_or_init(|| map_of(each)).as_ref()))
            }
            ("tool", Some((checked, _))) => owned(describe(&checked.item)),
            ("channel", Some((.., occasion))) => owned(text(occasion.channel)),
            ("now", Some((.., occasion))) => {
                let time = chrono::DateTime::from_timestamp(occasion.now, 0)?;
                owned(Box::new(CelTimestamp::from(time.fixed_offset())))
            }
            _ => None,
        }
    }
}

fn describe(item: &Item) -> Box<dyn Val + '_> {
    map([
        ("server", text(&*item.server.name)),
        ("name", text(&*item.name)),
        ("tier", text(item.tier.as_str())),
        ("data", text(item.data.as_str())),
        ("trust", text(item.trust.as_str())),
        ("outbound", Box::new(CelBool::from(item.outbound))),
        ("owner", text(item.server.settings.owner.as_deref().unwrap_or_default())),
    ])
}

pub(crate) fn text<'a>(text: impl Into<CelString<'a>>) -> Box<dyn Val + 'a> {
    Box::new(text.into())
}

pub(crate) fn list<'a>(items: impl Iterator<Item = Box<dyn Val + 'a>>) -> Box<dyn Val + 'a> {
    Box::new(CelList::from(items.collect::<Vec<_>>()))
}

fn map<'a, const N: usize>(members: [(&'a str, Box<dyn Val + 'a>); N]) -> Box<dyn Val + 'a> {
    map_of(members.into_iter().map(|(key, value)| (key.into(), value)))
}

pub(crate) fn map_of<'a>(
    members: impl Iterator<Item = (CelString<'a>, Box<dyn Val + 'a>)>,
) -> Box<dyn Val + 'a> {
    let members = members.map(|(key, value)| (CelMapKey::String(key), value));
    Box::new(CelMap::from(members.collect::<HashMap<_, _>>()))
}

fn from_node(node: Node<'_>) -> Box<dyn Val + '_> {
    match node.kind() {
        Kind::String => text(node.as_str().unwrap_or_default()),
        Kind::Array => list(node.items().map(from_node)),
        Kind::Object => map_of(node.members().map(|(key, value)| (key.into(), from_node(value)))),
        Kind::Null | Kind::Bool | Kind::Number => from_value(&node.to_value()),
    }
}

/// Integers are signed where they fit, so that `args.n + 1` works.
pub(crate) fn from_value(value: &serde_json::Value) -> Owned {
    use serde_json::Value::*;
    match value {
        Null => Box::new(CelNull),
        Bool(flag) => Box::new(CelBool::from(*flag)),
        Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(signed), _) => Box::new(CelInt::from(signed)),
            (_, Some(large)) => Box::new(CelUInt::from(large)),
            _ => Box::new(CelDouble::from(number.as_f64().unwrap_or(f64::NAN))),
        },
        String(string) => text(string.clone()),
        Array(items) => list(items.iter().map(from_value)),
        Object(members) => map_of(members.iter().map(|(k, v)| (k.clone().into(), from_value(v)))),
    }
}

/// Finds, at load, the names that would otherwise only fail a call, or silently never match.
struct Names {
    sees: Sees,
    local: Vec<String>,
    arguments: Vec<Vec<String>>,
    facts: Vec<String>,
}

impl Names {
    fn visit(&mut self, node: &IdedExpr) -> Result<(), String> {
        if let Some((root, fields)) = chain(node) {
            return self.check(root, fields);
        }
        match &node.expr {
            Expr::Call(call) => {
                let name = &call.func_name;
                let namespaced = call.target.as_deref().and_then(chain).map(|(root, _)| root);
                if namespaced.is_some_and(|root| ENV.function(&format!("{root}.{name}")).is_some())
                {
                    return call.args.iter().try_for_each(|argument| self.visit(argument));
                }
                if name.starts_with(char::is_alphabetic) && ENV.function(name).is_none() {
                    return Err(format!("CEL has no function `{name}`"));
                }
                if let (operators::IN, [key, container]) = (name.as_str(), call.args.as_slice())
                    && let (Some(key), Some(("args", fields))) = (literal(key), chain(container))
                    && fields.is_empty()
                {
                    return self.check("args", vec![key]);
                }
                call.target.as_deref().into_iter().chain(&call.args).try_for_each(|e| self.visit(e))
            }
            Expr::Comprehension(each) => {
                self.visit(&each.iter_range)?;
                let outer = self.local.len();
                self.local.extend([each.iter_var.clone(), each.accu_var.clone()]);
                self.local.extend(each.iter_var2.clone());
                let parts = [&each.accu_init, &each.loop_cond, &each.loop_step, &each.result];
                parts.into_iter().try_for_each(|part| self.visit(part))?;
                self.local.truncate(outer);
                Ok(())
            }
            Expr::List(items) => items.elements.iter().try_for_each(|item| self.visit(item)),
            Expr::Map(entries) => entries.entries.iter().try_for_each(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => self.visit(&entry.key).and(self.visit(&entry.value)),
                EntryExpr::StructField(field) => self.visit(&field.value),
            }),
            Expr::Select(select) => self.visit(&select.operand),
            _ => Ok(()),
        }
    }

    fn check(&mut self, root: &str, fields: Vec<&str>) -> Result<(), String> {
        if self.local.iter().any(|name| name == root) || ENV.types().find_type(root).is_some() {
            return Ok(());
        }
        let visible = self.sees.variables();
        if !visible.contains(&root) {
            let visible = visible.join(", ");
            return Err(format!("`{root}` is not known here; use {visible}, or quote it as text"));
        }
        let known = match root {
            "args" => {
                self.arguments.push(fields.into_iter().map(str::to_owned).collect());
                return Ok(());
            }
            "facts" => {
                self.facts.extend(fields.first().map(|name| name.to_string()));
                return Ok(());
            }
            "user" => USER_FIELDS,
            "tool" => TOOL_FIELDS,
            _ => &[],
        };
        match fields.first().filter(|field| !known.contains(field)) {
            Some(field) if known.is_empty() => {
                Err(format!("`{root}` is a plain value and has no field `{field}`"))
            }
            Some(field) => Err(format!("`{root}` has no `{field}`; it has {}", known.join(", "))),
            None => Ok(()),
        }
    }
}

/// `a.b["c"]` as its variable and fields.
fn chain(node: &IdedExpr) -> Option<(&str, Vec<&str>)> {
    let (operand, field) = match &node.expr {
        Expr::Ident(name) => return Some((name, vec![])),
        Expr::Select(select) => (&*select.operand, select.field.as_str()),
        Expr::Call(call) => match (call.func_name.as_str(), call.args.as_slice()) {
            (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, [operand, key]) => {
                (operand, literal(key)?)
            }
            _ => return None,
        },
        _ => return None,
    };
    let (root, mut fields) = chain(operand)?;
    fields.push(field);
    Some((root, fields))
}

fn literal(node: &IdedExpr) -> Option<&str> {
    match &node.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}
