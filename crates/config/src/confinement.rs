//! A server's `sandbox` and `share`.

use std::borrow::Cow;
use std::fmt;
use std::path::{Path, PathBuf};

use sandbox::{Destination, Quotas};
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use serde::de::value::MapAccessDeserializer;
use serde::de::{Deserializer, Error, MapAccess, Visitor};

use crate::yaml::fields::section;
use crate::yaml::{Outline, Report};
use crate::{Config, Share};

pub const USER: &str = "{user}";
pub const TENANT: &str = "{tenant}";
const MIN_MEMORY: u64 = 16 << 20;

/// What a confined server may have. Paths are absolute, and may hold [`USER`] and [`TENANT`].
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Sandbox {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub network: Vec<Destination>,
    pub quotas: Quotas,
    /// The gateway's own files. Filled in by [`Config::resolve`].
    pub hidden: Vec<PathBuf>,
}

/// `None` is `off`.
#[derive(Debug, Clone)]
pub(crate) struct Written(Option<Grants>);

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Grants {
    /// Files and folders that it may read.
    #[serde(deserialize_with = "section")]
    #[schemars(extend("nullable" = true))]
    read: Vec<PathBuf>,
    /// Files and folders that it may read and change.
    #[serde(deserialize_with = "section")]
    #[schemars(extend("nullable" = true))]
    write: Vec<PathBuf>,
    /// Hosts that it may reach through the gateway's proxy: api.example.com, "*.example.com:8443".
    #[serde(deserialize_with = "section")]
    #[schemars(extend("nullable" = true))]
    network: Vec<String>,
    /// Memory and temporary files together, as in 512MiB. Default: 2GiB.
    memory: Option<String>,
    /// Processor cores. Default: 4.
    #[schemars(range(min = 1, max = 1024))]
    cpu: Option<usize>,
    /// Processes and threads. Default: 512.
    #[schemars(range(min = 4, max = 30_000))]
    processes: Option<u64>,
}

impl Written {
    pub fn settle(&self, at: &Outline, folder: &Path, report: &mut Report) -> Option<Sandbox> {
        let Grants { mut read, mut write, network, memory, cpu, processes } = self.0.clone()?;
        for (key, paths) in [("read", &mut read), ("write", &mut write)] {
            for (index, path) in paths.iter_mut().enumerate() {
                let place = at.at(key).item(index).place;
                if path.to_string_lossy().contains("${") {
                    let help = "write the path out; ~/ is the home folder";
                    report.add(place, "a grant cannot hold a reference", help);
                }
                report.locate(place, folder, path);
            }
        }
        let network = network.iter().enumerate().filter_map(|(index, text)| {
            report.take(at.at("network").item(index).place, "an entry of `network`", text.parse())
        });
        let network = network.collect();
        let memory =
            memory.and_then(|text| report.take(at.at("memory").place, "`memory`", bytes(&text)));
        let usual = Quotas::default();
        let quotas = Quotas {
            memory: memory.unwrap_or(usual.memory),
            cpu: cpu.unwrap_or(usual.cpu),
            processes: processes.unwrap_or(usual.processes),
        };
        Some(Sandbox { read, write, network, quotas, hidden: Vec::new() })
    }
}

impl Config {
    /// What no confined server may read or replace.
    pub fn own_files(&self) -> Vec<PathBuf> {
        let files = self.watched_files().into_iter().chain([self.store.clone()]);
        files.chain(self.audit.checkpoints.clone()).flat_map(std::path::absolute).collect()
    }
}

#[allow(clippy::derivable_impls, reason = "the enum comes from a macro")]
impl Default for Share {
    fn default() -> Self {
        Self::User
    }
}

impl Share {
    /// The placeholders that have no one value in such a process.
    pub(crate) fn excludes(self) -> &'static [&'static str] {
        match self {
            Self::User => &[],
            Self::Tenant => &[USER],
            Self::All => &[USER, TENANT],
        }
    }
}

fn bytes(text: &str) -> Result<u64, String> {
    let units = [("MiB", 1 << 20), ("GiB", 1 << 30), ("MB", 1_000_000), ("GB", 1_000_000_000)];
    let size = units.into_iter().find_map(|(unit, factor)| {
        text.strip_suffix(unit)?.trim().parse::<u32>().ok().map(|count| u64::from(count) * factor)
    });
    size.filter(|size| *size >= MIN_MEMORY)
        .ok_or_else(|| "must be a size of at least 16MiB, as in 512MiB or 4GiB".into())
}

impl Default for Written {
    fn default() -> Self {
        Self(Some(Grants::default()))
    }
}

impl<'de> Deserialize<'de> for Written {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct OffOrGrants;

        // The schema has already refused every scalar but `off`.
        impl<'de> Visitor<'de> for OffOrGrants {
            type Value = Option<Grants>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("`off` or a map")
            }

            fn visit_str<E: Error>(self, _: &str) -> Result<Self::Value, E> {
                Ok(None)
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                Grants::deserialize(MapAccessDeserializer::new(map)).map(Some)
            }
        }

        from.deserialize_any(OffOrGrants).map(Self)
    }
}

impl JsonSchema for Written {
    fn schema_name() -> Cow<'static, str> {
        "Sandbox".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = Grants::json_schema(generator);
        schema.insert("type".into(), vec!["object", "string"].into());
        schema.insert("pattern".into(), "^off$".into());
        schema.insert(
            "errorMessage".into(),
            "must be `off` or a map, as in { read: [./docs] }".into(),
        );
        schema
    }
}
