//! `countersign demo`: a real gateway on a temporary folder, in front of a sample shop.

mod approver;
mod screen;
mod script;
mod server;
mod shop;
mod verdict;

use std::fs::{self, Permissions};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use config::Config;
use gateway::Gateway;
use identity::Grant;
use tokio_util::sync::CancellationToken;

use self::approver::Approver;
use self::screen::Screen;
use self::script::{ALICE, Person, SCENES, Step};
use self::server::Server;
use self::verdict::{Outcome, Verdict};
use crate::stdio::endpoint::Endpoint;

const CONFIGURATION: &str = include_str!("countersign.yaml");
/// The two addresses in [`CONFIGURATION`] that are settled at the start.
const USUAL_LISTEN: &str = "127.0.0.1:8750";
const SAMPLE_SHOP_URL: &str = "http://shop.example/mcp";
const TOKEN_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(clap::Args)]
pub struct Options {
    /// A loopback address and port [default: 127.0.0.1:8750, or a free port if that is taken]
    #[arg(long, value_name = "ADDR")]
    listen: Option<SocketAddr>,
}

/// The demo brings its own configuration.
pub async fn run(options: Options, _config_path: &Path) -> anyhow::Result<ExitCode> {
    // First, so that no signal can leave the folder behind.
    let stop = crate::serve::stop_signal();
    let owner_only = Permissions::from_mode(0o700);
    let folder =
        tempfile::Builder::new().prefix("countersign-demo-").permissions(owner_only).tempdir();
    let folder =
        folder.context("cannot make a temporary folder; point TMPDIR at a writable one")?;
    let shop = Server::start().await.context("cannot start the shop")?;
    let path = furnish(folder.path(), free_address(options.listen)?, &shop)?;
    crate::review::accept_all(&path).await?;
    let config = Config::load(&path)?;
    let gateway = Gateway::start(&path).await?;
    let (url, store) = (gateway.url(), gateway.handle().store().clone());

    let over = CancellationToken::new();
    let serving = tokio::spawn(crate::serve::serve(gateway, over.clone().cancelled_owned()));
    let performed = perform(&config, &url, &store, &shop).await;
    if performed.is_ok() {
        stop.await;
    }
    over.cancel();
    serving.await?;
    performed.map(|()| ExitCode::SUCCESS)
}

async fn perform(
    config: &Config,
    url: &str,
    store: &store::Store,
    server: &Server,
) -> anyhow::Result<()> {
    let screen = Screen::new();
    let approver = Approver::log_in(config, store).await?;
    let (mut outcomes, mut waiting) = (Vec::new(), Vec::new());
    screen.opening()?;
    for scene in SCENES {
        screen.heading(scene.title)?;
        for step in scene.steps {
            match step {
                Step::Call(call) => {
                    let token = call.caller.map(|person| token(config, url, person)).transpose()?;
                    let verdict = Verdict::on(call, &Endpoint::new(url, token.as_deref())?).await?;
                    screen.step(call, &verdict)?;
                    if let Outcome::Held { hold, .. } = &verdict.outcome {
                        waiting.push(hold.clone());
                    }
                    outcomes.push(verdict.outcome);
                }
                Step::Answer { story, rejection } => {
                    let mut answered = Vec::new();
                    for hold in waiting.drain(..) {
                        answered.push(approver.answer(&hold, *rejection).await?);
                    }
                    screen.answers(story, &answered)?;
                }
            }
        }
    }
    let refunded = server.shop.lock().refunded_cents();
    screen.tally(&outcomes, refunded)?;
    Ok(screen.invitation(url, &token(config, url, ALICE)?, &config.path, &approver)?)
}

fn free_address(wanted: Option<SocketAddr>) -> anyhow::Result<SocketAddr> {
    let probe = match wanted {
        Some(address) => {
            ensure!(
                address.ip().is_loopback(),
                "--listen takes a loopback address, such as {USUAL_LISTEN}"
            );
            let taken = || format!("cannot listen on {address}; choose another --listen");
            TcpListener::bind(address).with_context(taken)?
        }
        None => TcpListener::bind(USUAL_LISTEN)
            .or_else(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?,
    };
    Ok(probe.local_addr()?)
}

/// Writes the operator's files, and returns the configuration's path.
fn furnish(folder: &Path, listen: SocketAddr, shop: &Server) -> anyhow::Result<PathBuf> {
    let path = folder.join("countersign.yaml");
    let text = CONFIGURATION.replace(USUAL_LISTEN, &format!("\"{listen}\""));
    fs::write(&path, text.replace(SAMPLE_SHOP_URL, &shop.url))?;
    fs::write(folder.join("shop.key"), &shop.credential)?;
    Ok(path)
}

fn token(config: &Config, url: &str, person: Person) -> anyhow::Result<String> {
    let grant = Grant {
        user: person.user.into(),
        tenant: Some(person.tenant.into()),
        roles: vec![person.role.into()],
        scopes: person.scopes.iter().copied().map(String::from).collect(),
        client: "demo".into(),
        audience: url.into(),
        lifetime: TOKEN_LIFETIME,
    };
    crate::token::mint(config, &grant)
}
