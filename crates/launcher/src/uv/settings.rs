//! The operator's own uv settings.

use std::path::{Path, PathBuf};
use std::{env, fs};

use toml_edit::visit::{Visit, visit_table_like_kv};
use toml_edit::{DocumentMut, Item};
use url::Url;

use crate::Error;
use crate::job::Job;
use crate::line::Line;
use crate::network::Network;

const PYPI: [&str; 2] = ["https://pypi.org", "https://files.pythonhosted.org"];
const INDEX_KEYS: [&str; 4] = ["url", "index-url", "extra-index-url", "find-links"];
const INDEX_VARIABLES: [&str; 5] =
    ["UV_INDEX", "UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS"];
const OTHER_VARIABLES: [&str; 10] = [
    "UV_EXCLUDE_NEWER",
    "UV_HTTP_RETRIES",
    "UV_HTTP_TIMEOUT",
    "UV_INDEX_STRATEGY",
    "UV_INSECURE_HOST",
    "UV_NATIVE_TLS",
    "UV_NO_BUILD",
    "UV_PRERELEASE",
    "UV_SYSTEM_CERTS",
    "UV_TLS_CA_STORE",
];

pub(super) struct Settings {
    options: Vec<String>,
    network: Network,
    /// Each with the variable that says where uv looks for it, and its text.
    files: Vec<(&'static str, String)>,
    netrc: Option<String>,
    has_credentials: bool,
}

impl Settings {
    pub fn read(line: &Line) -> Result<Self, Error> {
        let variable = |name| env::var_os(name).map(PathBuf::from);
        let in_home = |path| env::home_dir().map(|home| home.join(path));
        let toml = |folder: PathBuf| folder.join("uv/uv.toml");
        let user = variable("XDG_CONFIG_HOME").or(in_home(".config")).map(toml);
        let places = [
            ("XDG_CONFIG_HOME", variable("UV_CONFIG_FILE").or(user)),
            ("XDG_CONFIG_DIRS", Some(toml("/etc".into()))),
        ];
        let (mut files, mut indexes) = (Vec::new(), Indexes::default());
        for (variable, path) in places {
            let Some(path) = path.filter(|path| path.is_file()) else { continue };
            let text = config::read_text(&path, 1)?;
            // The parser's message would quote the line, which may hold a password.
            let document: DocumentMut =
                text.parse().map_err(|_| format!("{} is not valid TOML", path.display()))?;
            indexes.visit_document(&document);
            files.push((variable, text));
        }
        let given = INDEX_VARIABLES.iter().filter_map(|name| env::var(name).ok());
        for text in given.chain(line.options.iter().cloned()) {
            // An index may be written as `name=URL`.
            let start = |word: &str| word.find("https://").or(word.find("http://"));
            let words =
                text.split([' ', ',', '\t', '\n']).filter_map(|word| word.get(start(word)?..));
            indexes.urls.extend(words.map(String::from));
        }
        let urls: Vec<_> = indexes.urls.iter().filter_map(|url| Url::parse(url).ok()).collect();
        let netrc = variable("NETRC").or(in_home(".netrc"));
        let netrc = netrc.and_then(|path| fs::read_to_string(path).ok()).filter(|text| {
            urls.iter().any(|url| text.split_whitespace().any(|word| Some(word) == url.host_str()))
        });
        // A build could read all of a file: its comments and its other addresses too.
        let has_login = |text: &str| {
            let mut authorities =
                text.split("://").skip(1).flat_map(|url| url.split(['/', '\n']).next());
            authorities.any(|authority| authority.contains('@'))
        };
        let has_credentials = netrc.is_some()
            || files.iter().any(|(_, text)| has_login(text))
            || urls.iter().any(|url| url.authority().contains('@') || url.query().is_some())
            || env::vars_os().any(|(name, _)| is_credential(&name.to_string_lossy()));
        let replace_pypi = indexes.replace_pypi
            || ["UV_DEFAULT_INDEX", "UV_INDEX_URL"].iter().any(|name| env::var_os(name).is_some())
            || line.options.iter().any(|option| option.starts_with("--default-index="));
        let pypi = !replace_pypi || urls.iter().any(|url| url.host_str() == Some("pypi.org"));
        indexes.urls.extend(PYPI.iter().filter(|_| pypi).map(|url| (*url).to_owned()));
        let network = Network::to(indexes.urls);
        Ok(Self { options: line.options.clone(), network, files, netrc, has_credentials })
    }

    /// Gives `job` all settings, through copies in `private`.
    pub fn apply(&self, job: &mut Job, private: &Path) -> Result<(), Error> {
        for (variable, text) in &self.files {
            let folder = private.join(variable);
            fs::create_dir_all(folder.join("uv"))?;
            fs::write(folder.join("uv/uv.toml"), text)?;
            job.plan.env.push(((*variable).into(), folder.display().to_string()));
        }
        if let Some(text) = &self.netrc {
            fs::write(private.join("netrc"), text)?;
            job.plan.env.push(("NETRC".into(), private.join("netrc").display().to_string()));
        }
        job.inherit(|name| {
            INDEX_VARIABLES.contains(&name)
                || OTHER_VARIABLES.contains(&name)
                || is_credential(name)
        });
        job.plan.env.push(("UV_CACHE_DIR".into(), private.join("cache").display().to_string()));
        job.plan.args.extend(self.options.iter().cloned());
        // A build runs the package's code beside uv, where it could read them.
        job.plan.args.extend(self.has_credentials.then(|| "--no-build".into()));
        job.plan.write.push(private.into());
        job.network = self.network.clone();
        Ok(())
    }

    pub fn explain(&self, why: String) -> String {
        if self.has_credentials {
            return format!(
                "{why} (uv has credentials for an index, so only wheels are installed)"
            );
        }
        why
    }
}

fn is_credential(name: &str) -> bool {
    name.starts_with("UV_INDEX_") && (name.ends_with("_USERNAME") || name.ends_with("_PASSWORD"))
}

#[derive(Default)]
struct Indexes {
    urls: Vec<String>,
    replace_pypi: bool,
}

impl<'a> Visit<'a> for Indexes {
    fn visit_table_like_kv(&mut self, key: &'a str, item: &'a Item) {
        if INDEX_KEYS.contains(&key) {
            let listed = item.as_array().into_iter().flatten().filter_map(|value| value.as_str());
            self.urls.extend(listed.chain(item.as_str()).map(String::from));
        }
        self.replace_pypi |=
            key == "index-url" || (key == "default" && item.as_bool() == Some(true));
        visit_table_like_kv(self, key, item);
    }
}
