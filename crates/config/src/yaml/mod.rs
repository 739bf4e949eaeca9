//! From YAML text to the sections' structs, keeping the place of everything.

pub mod fields;
mod outline;
mod report;
mod schema;
mod shape;
mod source;

pub use outline::Outline;
pub use report::Report;
pub use schema::json_schema;
pub use source::Source;

use std::path::Path;

use serde::de::DeserializeOwned;
use serde_saphyr::granit_parser::Parser;
use serde_saphyr::{Error, MessageFormatter, NonFiniteFloatPolicy, Options, UserMessageFormatter};

use crate::{Config, Place, Problem, Problems};

/// About as many keys and values as aliases may repeat in all.
const MAX_ALIAS_EVENTS: usize = 200_000;

/// The file as written: well formed, but not yet settled.
pub fn read(path: &Path, text: &str) -> Result<(Config, Source), Problems> {
    let mut source = Source::new(path, text);
    match deserialize(text).and_then(|outline| refuse_tags(text).map(|()| outline)) {
        Ok(outline) => source.outline = outline,
        Err(fault) => {
            source.hide_from_first_secret();
            return Err(fault.shown_in(&source).into());
        }
    }
    let mut report = Report::default();
    for place in shape::check(&source.outline, &mut report) {
        source.hide_from(place);
    }
    report.finish(&source)?;
    let config: Option<_> = deserialize(text).map_err(|fault| fault.shown_in(&source))?;
    Ok((config.unwrap_or_else(Config::unwritten), source))
}

/// A problem that has yet to be given its source line.
struct Fault {
    place: Place,
    message: String,
    help: Option<String>,
}

impl Fault {
    fn shown_in(self, source: &Source) -> Problem {
        source.problem(self.place, self.message, self.help)
    }
}

const QUOTE: &str = "put a value in single quotes if it starts with one of ! * & @ \" { [ or \
                     holds `: `; inside { } or [ ], also if it holds a comma, bracket or brace";

fn deserialize<T: DeserializeOwned>(text: &str) -> Result<T, Fault> {
    let mut options = Options::default();
    options.strict_booleans = true;
    options.with_snippet = false;
    options.alias_limits.max_total_replayed_events = MAX_ALIAS_EVENTS;
    // A commit id such as 1234e5678 is text, not an overflow.
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    if let Some(budget) = &mut options.budget {
        // One anchor may serve a thousand tools; the limits on total size stop a bomb.
        budget.enforce_alias_anchor_ratio = false;
    }
    serde_saphyr::from_str_with_options(text, options).map_err(|error| explain(&error, text))
}

fn explain(error: &Error, text: &str) -> Fault {
    let place = error.location().map(Place::from).unwrap_or_default();
    let line = text.lines().nth((place.line as usize).saturating_sub(1)).unwrap_or_default();
    let (message, help) = match error {
        Error::AliasError { error, .. } => return explain(error, text),
        Error::DuplicateMappingKey { key, .. } => (
            format!("duplicate key `{}`", key.as_deref().unwrap_or_default()),
            "merge the two entries, or remove one",
        ),
        Error::MultipleDocuments { .. } => (
            "the file holds a second YAML document".into(),
            "remove the `---` or `...` line between them",
        ),
        Error::Budget { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasExpansionLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => (
            "the YAML is past the limit on size or nesting, with its aliases expanded".into(),
            "nest less deeply, and avoid aliases of aliases",
        ),
        // The library would repeat the name, which may be an unquoted password.
        Error::UnknownAnchor { .. } => ("this alias (`*`) has no anchor before it".into(), QUOTE),
        _ if line.trim_start_matches(' ').starts_with('\t') => {
            ("this line is indented with a tab".into(), "YAML is indented with spaces")
        }
        _ => (UserMessageFormatter.format_message(error).into_owned(), QUOTE),
    };
    Fault { place, message, help: Some(help.into()) }
}

/// YAML takes the `!` of `when: ! args.dry_run` as a tag, which would invert the condition.
fn refuse_tags(text: &str) -> Result<(), Fault> {
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        if event.tag().is_some_and(|tag| !tag.is_yaml_core_schema()) {
            return Err(Fault {
                place: Place {
                    line: span.start.line() as u32,
                    column: span.start.col() as u32 + 1,
                },
                message: "YAML reads a leading `!` as a tag, not as part of the value".into(),
                help: Some("put the whole value in single quotes".into()),
            });
        }
    }
    Ok(())
}
