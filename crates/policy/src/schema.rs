//! Compiling a JSON Schema that a server wrote.

use std::collections::HashMap;

use jsonschema::{PatternOptions, ValidationError, Validator};
use percent_encoding::percent_decode_str;
use serde_json::Value;
use wire::schema::{children, properties};
use wire::text::{excerpt, fold_case};
use wire::{Json, Node, Patch};

/// Subschemas, counting one again for each reference to it: a few references can stand for billions.
const MAX_SUBSCHEMAS: usize = 20_000;
const MAX_REFERENCE_DEPTH: usize = 128;
const MAX_BACKTRACKING: usize = 100_000;
/// Keywords whose schemas describe the same value as their parent.
const IN_PLACE: &[&str] = &["allOf", "anyOf", "oneOf", "then", "else", "dependentSchemas"];

pub(crate) struct Schema(Validator);

impl Schema {
    /// `format` is an annotation here, as servers mean it.
    pub fn of_server(schema: Node) -> Result<Self, String> {
        let mut room = MAX_SUBSCHEMAS;
        weigh(schema, schema, &mut Vec::new(), &mut room)?;
        let mut patch = Patch::new();
        modernize(schema, &mut patch);
        let modern = Json::parse(patch.render(schema)).map_err(|error| error.to_string())?;
        Self::build(&modern.root().to_value(), false)
    }

    /// An operator who writes `format` wants it checked.
    pub fn of_operator(schema: &Value) -> Result<Self, String> {
        Self::build(schema, true)
    }

    pub fn check(&self, value: &Value) -> Result<(), String> {
        if self.0.is_valid(value) {
            return Ok(());
        }
        self.0.validate(value).map_err(|error| describe(&error))
    }

    fn build(schema: &Value, formats: bool) -> Result<Self, String> {
        let patterns = PatternOptions::fancy_regex().backtrack_limit(MAX_BACKTRACKING);
        let options = jsonschema::options().offline().with_pattern_options(patterns);
        let built = options.should_validate_formats(formats).build(schema);
        built.map(Self).map_err(|error| excerpt(&error.to_string(), 200))
    }
}

/// Never quotes the value, which may be a secret or megabytes long.
fn describe(error: &ValidationError) -> String {
    let path = error.instance_path().to_string();
    let subject = match path.strip_prefix('/') {
        Some(path) => format!("`{}`", excerpt(path, 80)),
        None => "the object".to_owned(),
    };
    excerpt(&error.masked_with(subject).to_string(), 300)
}

/// Rewrites two older forms that schemas without `$schema` still use, to what their authors meant.
pub(crate) fn modernize<'a>(root: Node<'a>, patch: &mut Patch<'a>) {
    if root.get("$schema").is_some() {
        return;
    }
    for schema in wire::schema::all(root) {
        for (exclusive, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")]
        {
            let Some(flag) = schema.get(exclusive) else { continue };
            match (flag.as_bool(), schema.get(bound)) {
                (Some(true), Some(limit)) => patch.replace(flag, limit.raw()),
                (Some(_), _) => patch.remove(flag),
                (None, _) => {}
            }
        }
        if let Some(tuple) = schema.get("items").filter(|items| items.kind() == wire::Kind::Array) {
            patch.set(schema, "prefixItems", tuple.raw());
            patch.replace(tuple, schema.get("additionalItems").map_or("{}", Node::raw));
        }
    }
}

fn weigh<'a>(
    root: Node<'a>,
    schema: Node<'a>,
    above: &mut Vec<Node<'a>>,
    room: &mut usize,
) -> Result<(), String> {
    *room = (room.checked_sub(1))
        .filter(|_| above.len() < MAX_REFERENCE_DEPTH)
        .ok_or_else(|| format!("it expands past the limit of {MAX_SUBSCHEMAS} subschemas"))?;
    if above.iter().any(|other| other.is(schema)) {
        return Ok(());
    }
    if let Some(reference) = schema.get_str("$ref").filter(|text| !text.starts_with('#')) {
        return Err(format!("it refers outside itself, to {}", excerpt(&reference, 100)));
    }
    above.push(schema);
    let used =
        children(schema).into_iter().filter(|(key, _)| !["$defs", "definitions"].contains(key));
    for child in used.map(|(_, child)| child).chain(referenced(root, schema)) {
        weigh(root, child, above, room)?;
    }
    above.pop();
    Ok(())
}

fn referenced<'a>(root: Node<'a>, schema: Node<'a>) -> Option<Node<'a>> {
    let reference = schema.get_str("$ref").or_else(|| schema.get_str("$dynamicRef"))?;
    let fragment = percent_decode_str(reference.strip_prefix('#')?).decode_utf8_lossy();
    if !fragment.is_empty() && !fragment.starts_with('/') {
        let names = |node: Node, key, name: &str| node.get(key).is_some_and(|own| own.is_str(name));
        return wire::schema::all(root).find(|node| {
            names(*node, "$anchor", &fragment)
                || names(*node, "$dynamicAnchor", &fragment)
                || names(*node, "$id", &reference)
        });
    }
    fragment.split('/').skip(1).try_fold(root, |node, step| {
        let step = step.replace("~1", "/").replace("~0", "~");
        node.get(&step).or_else(|| node.items().nth(step.parse().ok()?))
    })
}

/// `start`, and every schema that applies to the same value.
pub(crate) fn in_place<'a>(root: Node<'a>, start: Vec<Node<'a>>) -> Vec<Node<'a>> {
    let mut found = start;
    let mut next = 0;
    while let Some(schema) = found.get(next).copied().filter(|_| next < MAX_SUBSCHEMAS) {
        let parts = children(schema).into_iter().filter(|(key, _)| IN_PLACE.contains(key));
        found.extend(parts.map(|(_, part)| part));
        let target = referenced(root, schema);
        found.extend(target.filter(|target| !found.iter().any(|seen| seen.is(*target))));
        next += 1;
    }
    found
}

/// The names that a schema declares, at every level.
#[derive(Default)]
pub(crate) struct Shape {
    pub properties: HashMap<String, Shape>,
    /// Declared names by their folded form.
    folded: HashMap<String, String>,
    items: Option<Box<Shape>>,
    /// It lists properties and does not invite others.
    pub closed: bool,
}

impl Shape {
    const MAX_DEPTH: usize = 8;

    pub fn of(root: Node) -> Self {
        Self::at(root, vec![root], 0, &mut MAX_SUBSCHEMAS.clone())
    }

    /// A name in `value` that differs from a declared one only by case, and that declared name.
    /// Lenient servers would read it as the declared one, unchecked.
    pub fn look_alike(&self, value: Node) -> Option<(String, &str)> {
        if let Some(items) = &self.items {
            let found = value.items().find_map(|item| items.look_alike(item));
            if found.is_some() {
                return found;
            }
        }
        if self.properties.is_empty() {
            return None;
        }
        value.members().find_map(|(key, member)| match self.properties.get(&*key) {
            Some(shape) => shape.look_alike(member),
            None => self.folded.get(&*fold_case(&key)).map(|own| (key.to_string(), own.as_str())),
        })
    }

    /// Whether a chain of fields can exist.
    pub fn admits(&self, fields: &[String]) -> bool {
        let Some((first, rest)) = fields.split_first() else { return true };
        self.properties.get(first).map_or(!self.closed, |shape| shape.admits(rest))
    }

    fn at<'a>(root: Node<'a>, start: Vec<Node<'a>>, depth: usize, room: &mut usize) -> Self {
        if depth > Self::MAX_DEPTH || (*room == 0 && depth > 0) {
            return Self::default();
        }
        let schemas = in_place(root, start);
        *room = room.saturating_sub(schemas.len());
        let mut declared = HashMap::<String, Vec<Node>>::new();
        for (name, schema) in schemas.iter().flat_map(|schema| properties(*schema)) {
            declared.entry(name.into_owned()).or_default().push(schema);
        }
        let invites = |schema: &Node| {
            let keywords = ["additionalProperties", "patternProperties", "unevaluatedProperties"];
            keywords.iter().filter_map(|key| schema.get(key)).any(|others| others.raw() != "false")
        };
        let items: Vec<_> = schemas.iter().filter_map(|schema| schema.get("items")).collect();
        Self {
            closed: schemas.iter().any(|schema| schema.get("properties").is_some())
                && !schemas.iter().any(invites),
            folded: declared.keys().map(|name| (fold_case(name).into(), name.clone())).collect(),
            items: (!items.is_empty()).then(|| Box::new(Self::at(root, items, depth + 1, room))),
            properties: (declared.into_iter())
                .map(|(name, schemas)| (name, Self::at(root, schemas, depth + 1, room)))
                .collect(),
        }
    }
}
