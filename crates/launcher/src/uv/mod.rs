//! Installing with uv, into a virtual environment that can be moved.

mod settings;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use config::Resolved;
use sandbox::Program;
use serde_json::Value;

use crate::install::{Installed, Site};
use crate::job::{Job, ask};
use crate::line::Line;
use crate::temporary::remove;
use crate::{Error, PACKAGE, platform};
use settings::Settings;

/// What uv adds to a package's metadata.
const BOOKKEEPING: [&str; 5] =
    ["INSTALLER", "RECORD", "REQUESTED", "uv_build.json", "uv_cache.json"];

pub(crate) async fn install(
    line: &Line,
    pinned: Option<&Resolved>,
    site: &Site,
) -> Result<Installed, Error> {
    let uv = site.tool("uv").await?;
    let python = site.tool(&find_python(&uv, line, pinned).await?).await?;
    let settings = Settings::read(line)?;
    let job = |args: &[&str]| {
        let mut job = Job::new(&uv, site)
            .args(args.iter().copied())
            .args(["--quiet", "--no-python-downloads"]);
        job.plan.code.extend(python.code.clone());
        job
    };
    let create = job(&["venv", "--no-config", "--no-project", "--relocatable"]);
    create.args([format!("--python={}", python.path.display()), PACKAGE.into()]).run().await?;
    let bare = site.tree().await?;

    let private = site.scratch()?;
    let constraints = private.path().join("pins.txt");
    fs::write(&constraints, pinned.map(constraints_of).unwrap_or_default())?;
    // Compiling is left for later, because uv's way runs the packages' `.pth` files.
    let mut download = job(&["pip", "install", "--link-mode=copy", "--no-compile-bytecode"])
        .args([format!("--python={PACKAGE}/bin/python")])
        .args([format!("--constraints={}", constraints.display())])
        .args(line.requests());
    settings.apply(&mut download, private.path())?;
    download.run().await.map_err(|why| settings.explain(why))?;
    remove(private.path())?;
    // The bare environment and compiled bytecode differ between machines. They are left out by
    // when they are made, since a package can ship a file under any name.
    let digest = site.tree().await?.since(&bare).digest(|path| !is_bookkeeping(path));

    let library = library_name(&site.files.join("lib"))?;
    // The installation is read-only later, and every start would compile it again. Some packages
    // hold files that do not compile.
    let compile = Job::new(&python, site).args(["-I", "-S", "-m", "compileall", "-qq", "lib"]);
    drop(compile.run().await);

    let packages = versions(&site.files.join("lib").join(&library).join("site-packages"))?;
    let name = line.packages.first().map(|package| normalized(&package.name)).unwrap_or_default();
    let version = packages.get(&name).and_then(Value::as_str).unwrap_or_default();
    Ok(Installed {
        name: format!("{name}@{version}"),
        platform: format!("{}-{library}", platform()),
        digest,
        entry: Path::new("bin").join(line.command.as_ref().unwrap_or(&name)),
        python: Some(python.path),
        packages,
    })
}

fn is_bookkeeping(path: &Path) -> bool {
    let parts: Vec<_> = path.iter().map(|part| part.to_str().unwrap_or_default()).collect();
    match parts.as_slice() {
        [.., folder, name] => folder.ends_with(".dist-info") && BOOKKEEPING.contains(name),
        _ => path == ".lock",
    }
}

/// The version that the line asks for; else one that was pinned, if it is here; else uv's choice.
async fn find_python(
    uv: &Program,
    line: &Line,
    pinned: Option<&Resolved>,
) -> Result<String, String> {
    const FIND: [&str; 5] = ["python", "find", "--system", "--no-project", "--no-config"];
    let own = format!("{}-python", platform());
    let platforms = pinned.iter().flat_map(|pinned| pinned.digests.keys());
    let mut versions: Vec<_> = platforms.filter_map(|name| name.strip_prefix(&own)).collect();
    versions.retain(|version| line.python.is_none() && version.parse::<f32>().is_ok());
    for version in versions {
        if let Ok(python) = ask(uv, &[&FIND[..], &[version]].concat()).await {
            return Ok(python);
        }
    }
    let request = line.python.as_deref();
    ask(uv, &[&FIND, request.as_slice()].concat()).await.map_err(|why| {
        let request = request.unwrap_or("3");
        format!("{why}; install a Python first, as with `uv python install {request}`")
    })
}

fn constraints_of(pinned: &Resolved) -> String {
    let line =
        |(name, version): (&String, &Value)| Some(format!("{name}=={}\n", version.as_str()?));
    pinned.packages.iter().filter_map(line).collect()
}

fn versions(site_packages: &Path) -> Result<BTreeMap<String, Value>, Error> {
    let mut versions = BTreeMap::new();
    for entry in fs::read_dir(site_packages)? {
        let folder = entry?.file_name();
        let described = folder.to_str().and_then(|folder| folder.strip_suffix(".dist-info"));
        if let Some((name, version)) = described.and_then(|text| text.rsplit_once('-')) {
            versions.insert(normalized(name), version.into());
        }
    }
    Ok(versions)
}

fn normalized(name: &str) -> String {
    name.to_ascii_lowercase().replace(['_', '.'], "-")
}

/// The folder named for the interpreter, such as `python3.12`.
fn library_name(lib: &Path) -> Result<String, Error> {
    for entry in fs::read_dir(lib)? {
        let entry = entry?;
        if entry.path().join("site-packages").is_dir() {
            return Ok(entry.file_name().to_string_lossy().into());
        }
    }
    Err("uv made an environment without `site-packages`".to_owned().into())
}
