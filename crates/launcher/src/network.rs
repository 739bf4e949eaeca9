//! The way from an installation to its registries.

use std::env;
use std::path::PathBuf;

use sandbox::{Onward, Plan};
use tokio::net::lookup_host;
use url::Url;

const CERTIFICATES: [&str; 3] = ["NODE_EXTRA_CA_CERTS", "SSL_CERT_DIR", "SSL_CERT_FILE"];

#[derive(Clone, Default)]
pub(crate) struct Network {
    registries: Vec<Url>,
    /// The operator's own, which lies behind the gateway's.
    pub proxy: Option<String>,
    pub no_proxy: Option<String>,
    pub certificates: Vec<PathBuf>,
}

impl Network {
    pub fn to(registries: impl IntoIterator<Item = String>) -> Self {
        let variable = |name: &str| {
            let value = env::var(name.to_ascii_lowercase()).or_else(|_| env::var(name));
            value.ok().filter(|value| !value.is_empty())
        };
        Self {
            registries: registries.into_iter().filter_map(|url| url.parse().ok()).collect(),
            proxy: ["HTTPS_PROXY", "HTTP_PROXY", "ALL_PROXY"].into_iter().find_map(variable),
            no_proxy: variable("NO_PROXY"),
            certificates: Vec::new(),
        }
    }

    pub async fn grant(self, plan: &mut Plan) -> Result<(), String> {
        if self.registries.is_empty() {
            return Ok(());
        }
        for url in &self.registries {
            let Some((host, port)) = url.host_str().zip(url.port_or_known_default()) else {
                continue;
            };
            let site = format!("{host}:{port}");
            // The operator chose this registry, so it may be on a private network.
            let addresses = lookup_host(&site).await.into_iter().flatten();
            let private = addresses.filter(|address| net::guard::classify(address.ip()).is_some());
            let grants = private.map(|address| address.to_string()).chain([site.clone()]);
            plan.network.extend(grants.filter_map(|grant| grant.parse().ok()));
        }
        if let Some(proxy) = &self.proxy {
            let onward = Onward::new(proxy, self.no_proxy.as_deref().unwrap_or_default());
            plan.onward = Some(onward.map_err(|why| why.to_string())?);
        }
        let mut certificates = self.certificates;
        for (name, paths) in CERTIFICATES.iter().filter_map(|n| Some((*n, env::var(n).ok()?))) {
            certificates.extend(env::split_paths(&paths));
            plan.env.push((name.into(), paths));
        }
        // The gateway's own certificate may be among them, and is public.
        plan.hidden.retain(|own| !(certificates.contains(own) && own.is_file()));
        plan.code
            .extend(certificates.into_iter().filter(|path| path.is_absolute() && path.exists()));
        Ok(())
    }
}
