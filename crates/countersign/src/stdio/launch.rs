//! Starting a gateway on this machine, for a relay that finds none.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom};
use std::net::SocketAddr;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail};
use bytes::Bytes;
use config::Config;
use http::Request;
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use super::{TOKEN_VARIABLE, say};

pub(super) const START_TIMEOUT: Duration = Duration::from_secs(30);
const LOG: &str = "gateway.log";
const POLL: Duration = Duration::from_millis(10);
const SHOWN_LOG_BYTES: u64 = 8 * 1024;

pub(super) struct Launcher {
    config: PathBuf,
    store: PathBuf,
    listen: SocketAddr,
    readiness_url: String,
}

impl Launcher {
    /// `None` for a gateway that serves other machines: starting that is its operator's choice.
    pub fn of(config: &Config) -> Option<Self> {
        let origin = match config.tls {
            Some(_) => config.public_url.clone(),
            None => format!("http://{}", config.listen),
        };
        config.listen.ip().to_canonical().is_loopback().then(|| Self {
            config: config.path.clone(),
            store: config.store.clone(),
            listen: config.listen,
            readiness_url: format!("{origin}/readyz"),
        })
    }

    /// Returns once something listens at the gateway's address.
    pub async fn ensure(&self) -> anyhow::Result<()> {
        if self.is_listening().await {
            return Ok(());
        }
        let late = || format!("it was not ready in time; see {}", self.store.join(LOG).display());
        let started = timeout(START_TIMEOUT, self.start()).await.with_context(late);
        started.flatten().context("The gateway could not be started")
    }

    async fn start(&self) -> anyhow::Result<()> {
        let path = self.store.join(LOG);
        let open = || self.open_log().with_context(|| format!("cannot write {}", path.display()));
        // Relays take turns. The lock has a handle of its own, or the gateway would inherit it.
        let mut log = open()?;
        while let Err(TryLockError::WouldBlock) = log.try_lock() {
            sleep(POLL).await;
        }
        if self.is_listening().await {
            return Ok(());
        }
        log.seek(SeekFrom::End(0))?;
        let mut gateway = Command::new(std::env::current_exe()?)
            .args(["serve".as_ref(), "--config".as_ref(), self.config.as_os_str()])
            .env_remove(TOKEN_VARIABLE)
            .stdin(Stdio::null())
            .stdout(open()?)
            .stderr(open()?)
            .process_group(0)
            .spawn()?;
        let pid = gateway.id().unwrap_or_default();
        say(&format!("starting the gateway, pid {pid}; its log is {}", path.display()));
        while !self.is_ready().await {
            if let Some(status) = gateway.try_wait()? {
                // It may have lost to one that was started by hand.
                if self.is_listening().await {
                    break;
                }
                let mut said = Vec::new();
                log.take(SHOWN_LOG_BYTES).read_to_end(&mut said)?;
                bail!(
                    "`countersign serve` ended ({status}):\n{}",
                    String::from_utf8_lossy(&said).trim()
                );
            }
            sleep(POLL).await;
        }
        Ok(())
    }

    fn open_log(&self) -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.store)?;
        File::options().read(true).append(true).create(true).mode(0o600).open(self.store.join(LOG))
    }

    async fn is_listening(&self) -> bool {
        TcpStream::connect(self.listen).await.is_ok()
    }

    async fn is_ready(&self) -> bool {
        let Ok(request) = Request::get(&self.readiness_url).body(Bytes::new()) else {
            return false;
        };
        net::send(request).await.is_ok_and(|response| response.status().is_success())
    }
}
