//! The operator's own npm settings.

use std::fs;
use std::path::{Path, PathBuf};

use sandbox::Program;
use serde_json::{Map, Value};

use crate::job::{Job, ask, variables};
use crate::line::Line;
use crate::network::Network;
use crate::{Error, PACKAGE};

/// What install scripts may know.
const PUBLIC: [&str; 8] = [
    "allow-scripts",
    "before",
    "cafile",
    "dangerously-allow-all-scripts",
    "legacy-peer-deps",
    "nodedir",
    "python",
    "strict-ssl",
];

pub(super) struct Settings {
    pub network: Network,
    pub public: Vec<(String, String)>,
    pub runs_scripts: bool,
    /// They may hold credentials. A later one overrides an earlier.
    pub files: Vec<PathBuf>,
    text: String,
}

impl Settings {
    pub async fn ask(npm: &Program, line: &Line) -> Result<Self, Error> {
        let mut args = vec!["config", "list", "--json"];
        args.extend(line.options.iter().map(String::as_str));
        let listed = ask(npm, &args).await?;
        let mut all: Map<String, Value> = serde_json::from_str(&listed)
            .map_err(|error| format!("cannot read what `npm config list` printed: {error}"))?;
        let files = ["globalconfig", "userconfig"].map(|key| all.get(key).and_then(Value::as_str));
        let files = files.into_iter().flatten().map(PathBuf::from);
        let files: Vec<_> = files.filter(|file| file.is_file()).collect();
        let texts: Result<Vec<_>, _> =
            files.iter().map(|file| config::read_text(file, 1)).collect();
        let written = texts?.join("\n");
        // npm leaves out an address that looks as if it held a password.
        for (key, url) in addresses(line, &written) {
            all.entry(key).or_insert(url.into());
        }
        let text = |key: &str| match all.get(key)? {
            Value::String(text) => Some(text.clone()),
            Value::Bool(flag) => Some(flag.to_string()),
            Value::Array(items) => {
                Some(items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(","))
            }
            _ => None,
        };
        let text = |key: &str| text(key).filter(|text| !text.is_empty());
        let registries = all.keys().filter(|key| *key == "registry" || key.ends_with(":registry"));
        let mut network = Network::to(registries.filter_map(|key| text(key)));
        network.proxy =
            text("https-proxy").or(text("proxy")).or(network.proxy).filter(|url| url != "false");
        network.no_proxy = text("noproxy").or(network.no_proxy);
        network.certificates.extend(text("cafile").map(PathBuf::from));
        let public = PUBLIC
            .iter()
            .filter_map(|key| Some((format!("npm_config_{}", key.replace('-', "_")), text(key)?)));
        let quiet = ("npm_config_update_notifier".into(), "false".into());
        // Within the sandbox there is only the gateway's proxy.
        let is_proxy =
            |line: &&str| line.split('=').next().is_some_and(|k| k.trim().ends_with("proxy"));
        Ok(Self {
            network,
            public: public.chain([quiet]).collect(),
            runs_scripts: text("ignore-scripts").as_deref() != Some("true"),
            files,
            text: written.lines().filter(|line| !is_proxy(line)).collect::<Vec<_>>().join("\n"),
        })
    }

    /// Gives `job` all settings, through a copy in `private`. It must run no package's code.
    pub fn lend_credentials(&self, job: &mut Job, private: &Path) -> Result<(), Error> {
        let copy = private.join("npmrc");
        fs::write(&copy, &self.text)?;
        job.inherit(|name| {
            let lowercase = name.to_ascii_lowercase();
            (lowercase.starts_with("npm_config_") && !lowercase.ends_with("proxy"))
                || ["}", "?}"].iter().any(|end| self.text.contains(&format!("${{{name}{end}")))
        });
        let places = [
            ("userconfig", copy),
            ("globalconfig", private.join("none")),
            ("cache", private.join("cache")),
            ("prefix", PACKAGE.into()),
        ];
        job.plan.args.extend(places.map(|(key, path)| format!("--{key}={}", path.display())));
        job.plan.write.push(private.into());
        Ok(())
    }
}

/// The settings that are URLs, the strongest first.
fn addresses(line: &Line, npmrc: &str) -> Vec<(String, String)> {
    let variables = variables().filter_map(|(name, value)| {
        let key = name.to_ascii_lowercase().strip_prefix("npm_config_")?.replace('_', "-");
        Some((key, value))
    });
    let entry = |text: &str| {
        let (key, value) = text.split_once('=').filter(|_| !text.starts_with([';', '#']))?;
        Some((key.trim().trim_start_matches('-').into(), value.trim().trim_matches('"').into()))
    };
    let options = line.options.iter().filter_map(|option| entry(option));
    let all = options.chain(variables).chain(npmrc.lines().rev().filter_map(entry));
    all.filter(|(_, value)| value.starts_with("http")).collect()
}
