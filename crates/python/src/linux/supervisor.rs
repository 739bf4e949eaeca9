//! One call, from the start of its sandbox to its destruction.
//!
//! It is a process of its own so that it can clean up after a server that was killed.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use config::Python;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::ChildStdin;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;
use wire::Json;
use wire::text::excerpt;

use super::meter::Meter;
use super::outcome::{self, Ending, capture};
use super::runsc::Sandbox;

const NEEDS: &str = "it needs ptrace and namespaces (user namespaces too, unless it runs as root), \
    which containers and some systems forbid";
const TICK: Duration = Duration::from_millis(5);

/// Reads the code as one line of JSON and prints the tool's result. The end of stdin cancels.
/// Must run on the main thread.
pub async fn supervise(settings: Python) -> Result<()> {
    let mut terminated = signal(SignalKind::terminate())?;
    let mut input = BufReader::new(tokio::io::stdin());
    let mut line = Vec::new();
    input.read_until(b'\n', &mut line).await?;
    let code = Json::parse(line)?;
    let code = code.root().as_str().context("the code must be a string")?;
    let result = tokio::select! {
        result = run(&code, &settings) => result?,
        _ = input.read_u8() => bail!("the call was cancelled"),
        _ = terminated.recv() => bail!("the call was terminated"),
    };
    let mut output = tokio::io::stdout();
    output.write_all(result.as_bytes()).await?;
    output.flush().await?;
    // The runtime would otherwise wait for the read from stdin.
    std::process::exit(0)
}

async fn run(code: &str, settings: &Python) -> Result<String> {
    let (sandbox, mut runsc) = Sandbox::start(settings)?;
    let (Some(stdin), Some(stdout), Some(stderr)) =
        (runsc.stdin.take(), runsc.stdout.take(), runsc.stderr.take())
    else {
        bail!("runsc has no standard streams")
    };
    let ending = async move {
        let ending = tokio::select! {
            status = runsc.wait() => status?.code().map(Ending::Exited),
            () = sleep(settings.deadline) => Some(Ending::Deadline),
            exceeded = feed_and_meter(&sandbox, stdin, code, settings) => Some(exceeded?),
        };
        // Destroying the sandbox here is what ends the two streams.
        let has_failed = sandbox.has_failed();
        drop(sandbox);
        anyhow::Ok(ending.filter(|_| !has_failed))
    };
    let (ending, stdout, stderr) = tokio::join!(ending, capture(stdout), capture(stderr));
    let (stdout, stderr) = (stdout?, stderr?);
    let ending = ending?
        .with_context(|| format!("runsc failed ({}); {NEEDS}", excerpt(stderr.trim(), 500)))?;
    Ok(outcome::result(ending, &stdout, &stderr, settings))
}

/// Returns when the memory quota is passed. No code goes in before it can be measured.
async fn feed_and_meter(
    sandbox: &Sandbox,
    mut stdin: ChildStdin,
    code: &str,
    settings: &Python,
) -> Result<Ending> {
    let pid = loop {
        match sandbox.pid() {
            Some(pid) => break pid,
            None => sleep(TICK).await,
        }
    };
    let meter = Meter::attach(pid).context("cannot measure the sandbox's memory; the gateway must be able to read /proc/PID/fd of runsc")?;
    // If Python did not start, its exit says more than the broken pipe.
    let _ = stdin.write_all(code.as_bytes()).await;
    drop(stdin);
    while meter.bytes()? <= settings.memory_bytes() {
        sleep(TICK).await;
    }
    Ok(Ending::Memory)
}
