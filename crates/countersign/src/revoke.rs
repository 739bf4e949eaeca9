//! `countersign revoke` and `countersign restore`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use clap::Args;
use clap::builder::PossibleValuesParser;
use config::{Config, Lock};
use console::{RevocationView, is_not_revoked, revocable_name};
use policy::Revocable;
use store::{Audit, Checkpoints, Key, Revocation, Store};

use crate::operator::{done, list, open_store, refused};
use crate::output::note;

#[derive(Args)]
pub struct Options {
    /// What kind of thing, or `list` to see what is revoked
    #[arg(value_parser = kinds())]
    kind: String,
    /// Its name: a tool as server.tool, a token as itself or by its id
    name: Option<String>,
    /// Use this store, and no configuration, as when that has an error
    #[arg(long, value_name = "FOLDER")]
    store: Option<PathBuf>,
    /// With `list`, print one JSON object a line
    #[arg(long)]
    json: bool,
}

pub async fn run(options: Options, revoked: bool, config_path: &Path) -> Result<ExitCode> {
    let store = match &options.store {
        Some(folder) => existing_store(folder)?,
        None => open_store(&Config::load(config_path).map_err(|problems| {
            anyhow!("{problems}\nTo go on without the configuration, pass --store FOLDER.")
        })?)?,
    };
    let status = match Revocable::parse(&options.kind) {
        Some(kind) => change(&store, kind, options.name, revoked, config_path).await,
        None => show(&store, options.json).await,
    };
    store.close().await;
    status
}

fn kinds() -> PossibleValuesParser {
    PossibleValuesParser::new(Revocable::ALL.iter().map(|kind| kind.as_str()).chain(["list"]))
}

/// A mistyped folder must not become a new store that no gateway reads.
fn existing_store(folder: &Path) -> Result<Store> {
    drop(Audit::open(folder)?);
    let checkpoints = Checkpoints { file: None, every: config::Audit::default().checkpoint_every };
    Ok(Store::open(folder, &Key::load(folder)?, checkpoints)?)
}

async fn change(
    store: &Store,
    kind: Revocable,
    name: Option<String>,
    revoked: bool,
    config_path: &Path,
) -> Result<ExitCode> {
    let name = name.with_context(|| format!("name the {kind}"))?;
    let is_pinned = revoked && matches!(kind, Revocable::Server | Revocable::Tool);
    let lock = is_pinned.then(|| lock(config_path)).flatten();
    let name = revocable_name(kind, &name, lock.as_ref()).map_err(anyhow::Error::msg)?;
    let by =
        std::env::var("USER").map_or("command line".into(), |it| format!("{it} (command line)"));
    let entry = Revocation { kind, name: name.clone(), by, time: gateway::now() };
    match (store.set_revoked(entry, revoked).await?, revoked) {
        (true, true) => done(format!("Revoked the {kind} `{name}`.")),
        (true, false) => done(format!("Restored the {kind} `{name}`.")),
        (false, true) => done(format!("The {kind} `{name}` was already revoked.")),
        (false, false) => refused(is_not_revoked(kind, &name, &store.revocations().await?)),
    }
}

/// A lost or damaged lock must not stand in the way of an emergency.
fn lock(config_path: &Path) -> Option<Lock> {
    let path = config_path.with_extension("lock");
    let lock = Lock::load(&path).ok().filter(|_| path.exists());
    if lock.is_none() {
        note(format!("warning: cannot read {}, so the name is not checked", path.display()));
    }
    lock
}

async fn show(store: &Store, json: bool) -> Result<ExitCode> {
    let all: Vec<RevocationView> = store.revocations().await?.into_iter().map(Into::into).collect();
    list(&all, json, ["KIND", "NAME", "BY", "TIME"], |entry| {
        [entry.kind.into(), entry.name.clone(), entry.by.clone(), entry.time.clone()]
    })
}
