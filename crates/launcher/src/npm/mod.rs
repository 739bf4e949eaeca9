//! Installing with npm: a download that runs no package's code, then the install scripts.

mod settings;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use config::Resolved;
use serde_json::{Map, Value, json};

use crate::install::{Installed, Site};
use crate::job::Job;
use crate::line::Line;
use crate::temporary::remove;
use crate::{ANY_PLATFORM, Error, platform};
use settings::Settings;

const MANIFEST: &str = "package.json";
const LOCK: &str = "package-lock.json";
const HIDDEN_LOCK: &str = "node_modules/.package-lock.json";
/// Of a package's entry in npm's lock. No address is kept, so any mirror will do.
const UNNEEDED: [&str; 5] = ["deprecated", "engines", "funding", "license", "resolved"];
/// A package with one of these makes the installed files depend on the machine.
const NATIVE: [&str; 4] = ["cpu", "hasInstallScript", "libc", "os"];

pub(crate) async fn install(
    line: &Line,
    pinned: Option<&Resolved>,
    site: &Site,
) -> Result<Installed, Error> {
    let npm = site.tool("npm").await?;
    let settings = Settings::ask(&npm, line).await?;
    let job = |args: &[&str]| {
        let mut job =
            Job::new(&npm, site).args(args.iter().copied()).args(["--no-audit", "--no-fund"]);
        job.plan.env.extend(settings.public.clone());
        job.plan.hidden.extend(settings.files.iter().cloned());
        job.network = settings.network.clone();
        job
    };
    let mut download = match pinned {
        Some(pinned) => {
            let root = pinned.packages.get("").cloned().unwrap_or_default();
            let lock = json!({"lockfileVersion": 3, "requires": true, "packages": pinned.packages});
            fs::write(site.files.join(MANIFEST), root.to_string())?;
            fs::write(site.files.join(LOCK), lock.to_string())?;
            job(&["ci"])
        }
        None => {
            fs::write(site.files.join(MANIFEST), "{}")?;
            job(&["install", "--save", "--save-exact", "--lockfile-version=3"])
                .args(line.requests())
        }
    };
    // Fetching from Git runs a package's `prepare` script, whatever else is said.
    download = download.args(["--ignore-scripts", "--git=false", "--package-lock"]);
    download = download.args(["--no-global", "--install-strategy=hoisted"]).args(&line.options);
    let private = site.scratch()?;
    settings.lend_credentials(&mut download, private.path())?;
    download.run().await?;
    remove(private.path())?;

    let packages = match pinned {
        Some(pinned) => pinned.packages.clone(),
        None => read_lock(&site.files.join(LOCK))?,
    };
    // They hold the registry's address, which may be a credential.
    for lock in [LOCK, HIDDEN_LOCK].map(|lock| site.files.join(lock)) {
        if lock.exists() {
            fs::remove_file(lock)?;
        }
    }
    let has = |key: &str| packages.values().any(|entry| entry.get(key).is_some());
    if has("hasInstallScript") && settings.runs_scripts {
        job(&["rebuild", "--foreground-scripts"]).run().await?;
    }

    let name = line.packages.first().map_or("", |package| &package.name);
    let own = packages.get(&format!("node_modules/{name}"));
    let field = |key| own.and_then(|entry| entry.get(key)).unwrap_or(&Value::Null);
    let command = match &line.command {
        Some(command) => command.as_str(),
        None => default_command(name, field("bin"))?,
    };
    Ok(Installed {
        name: format!("{name}@{}", field("version").as_str().unwrap_or_default()),
        platform: if NATIVE.into_iter().any(has) { platform() } else { ANY_PLATFORM.into() },
        digest: site.tree().await?.digest(|path| path != MANIFEST && path != HIDDEN_LOCK),
        entry: Path::new("node_modules/.bin").join(command),
        python: None,
        packages,
    })
}

/// The program that npx would take from the project around `cwd` instead of the registry.
pub(crate) fn in_project(line: &Line, cwd: &Path) -> Option<PathBuf> {
    let ([package], None) = (line.packages.as_slice(), &line.command) else { return None };
    let programs = cwd.ancestors().map(|folder| folder.join("node_modules/.bin"));
    programs.map(|folder| folder.join(&package.request)).find(|program| program.is_file())
}

fn read_lock(path: &Path) -> Result<BTreeMap<String, Value>, Error> {
    #[derive(serde::Deserialize)]
    struct Lock {
        packages: BTreeMap<String, Map<String, Value>>,
    }

    let lock: Lock = serde_json::from_slice(&fs::read(path)?)
        .map_err(|error| format!("npm wrote a lock that cannot be read: {error}"))?;
    let trim = |(place, mut entry): (String, Map<_, _>)| {
        entry.retain(|key: &String, _| !UNNEEDED.contains(&key.as_str()));
        if place.is_empty() {
            // npm names the project after its folder.
            entry.remove("name");
        }
        (place, Value::Object(entry))
    };
    Ok(lock.packages.into_iter().map(trim).collect())
}

/// npm's rule: the only program, or else the one named like the package.
fn default_command<'a>(package: &'a str, programs: &'a Value) -> Result<&'a str, String> {
    let programs: Vec<_> = programs.as_object().into_iter().flatten().collect();
    let unscoped = package.rsplit('/').next().unwrap_or(package);
    match programs.first() {
        Some((name, file)) if programs.iter().all(|(_, other)| other == file) => Ok(name),
        _ if programs.iter().any(|(name, _)| *name == unscoped) => Ok(unscoped),
        _ => Err(format!(
            "the package {package} does not say which program to run; \
             name one, as in `npx --package {package} PROGRAM`"
        )),
    }
}
