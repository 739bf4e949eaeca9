//! The built-in server that runs Python, each call in a fresh gVisor sandbox.
//!
//! The gateway starts [`serve`] as a stdio server, which starts [`supervise`] for each call. Both
//! are hidden subcommands of the one binary, and take a [`config::Python`] as JSON.

#[cfg(target_os = "linux")]
mod linux;

#[cfg(target_os = "linux")]
pub use linux::{serve, supervise};
#[cfg(not(target_os = "linux"))]
pub use serve as supervise;

/// The subcommand that must lead to [`supervise`].
pub const SUPERVISE: &str = "builtin-python-call";

pub fn parse_settings(json: &str) -> serde_json::Result<config::Python> {
    serde_json::from_str(json)
}

#[cfg(not(target_os = "linux"))]
pub async fn serve(_: config::Python) -> anyhow::Result<()> {
    anyhow::bail!(
        "`builtin: python` needs gVisor, which runs only on Linux; run the gateway in a Linux \
         virtual machine, or remove this server"
    )
}
