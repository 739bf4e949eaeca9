//! `countersign serve`.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use gateway::Gateway;
use tokio::signal::unix::{Signal, SignalKind, signal};

pub async fn run(config_path: &Path) -> Result<ExitCode> {
    let stop = stop_signal();
    let gateway = Gateway::start(config_path).await?;
    tracing::info!("listening at {}", gateway.url());
    serve(gateway, stop).await;
    tracing::info!("stopped");
    Ok(ExitCode::SUCCESS)
}

/// Runs a gateway with its console and notifications.
pub async fn serve(gateway: Gateway, stop: impl Future<Output = ()>) {
    let pages = console::pages(gateway.handle());
    tokio::join!(notify::deliver(gateway.handle()), gateway.run(pages, stop));
}

/// Resolves on SIGINT or SIGTERM, including one that comes before it is first polled.
pub fn stop_signal() -> impl Future<Output = ()> + Send + 'static {
    let (interrupt, terminate) = (signal(SignalKind::interrupt()), signal(SignalKind::terminate()));
    async {
        tokio::select! {
            () = received(interrupt) => {}
            () = received(terminate) => {}
        }
    }
}

async fn received(handler: std::io::Result<Signal>) {
    match handler {
        Ok(mut handler) => drop(handler.recv().await),
        // Without a handler, the signal ends the process by itself.
        Err(_) => std::future::pending().await,
    }
}
