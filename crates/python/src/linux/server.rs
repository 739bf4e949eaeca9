//! The MCP server, on the standard streams. Its only client is the gateway.

use std::collections::HashMap;
use std::io::Write;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use config::Python;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;
use tokio::task::JoinHandle;
use wire::json::on_one_line;
use wire::message::{self, error_object};
use wire::{Array, Json, Message, Method, Node, Object, Revision, code, notice, quote};

use super::root;
use crate::SUPERVISE;

const TRIAL_DEADLINE: Duration = Duration::from_secs(20);

/// Serves until stdin ends. Fails at once where a sandbox cannot be had.
pub async fn serve(mut settings: Python) -> Result<()> {
    let root = match settings.root.take() {
        Some(root) => root,
        None => root::copy_of_python().await?,
    };
    root::interpreter(&root)?;
    settings.root = Some(root);
    try_out(Python { deadline: TRIAL_DEADLINE, ..settings.clone() }).await?;

    let settings = Arc::new(settings);
    let mut calls = HashMap::<String, JoinHandle<_>>::new();
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    while let Some(line) = lines.next_line().await? {
        let request = Message::from_server(line)?;
        calls.retain(|_, call| !call.is_finished());
        if request.is(notice::CANCELLED)
            && let Some(call) = request.param("requestId").and_then(|id| calls.remove(id.raw()))
        {
            call.abort();
        } else if let Some(id) = request.id().map(|id| id.raw().to_owned()) {
            let answering = answer(id.clone(), request, settings.clone());
            calls.insert(id, tokio::spawn(answering));
        }
    }
    Ok(())
}

async fn try_out(settings: Python) -> Result<()> {
    let result = Json::parse(run("", &settings).await?)?;
    let said = result.root().get("content").and_then(|blocks| blocks.items().next());
    ensure!(
        result.root().get("isError").and_then(Node::as_bool) == Some(false),
        "Python does not run in the sandbox; check `python.root` and `python.memory_mb`: {}",
        said.and_then(|block| block.get_str("text")).unwrap_or_default(),
    );
    Ok(())
}

async fn answer(id: String, request: Message, settings: Arc<Python>) -> std::io::Result<()> {
    let listing = Object::new().literal("ttlMs", 0).str("cacheScope", "public");
    let program = request.param("arguments").and_then(|arguments| arguments.get_str("code"));
    let result = match (request.method().and_then(|name| Method::parse(&name)), program) {
        (Some(Method::Discover), _) => Ok(listing
            .raw("capabilities", r#"{"tools":{}}"#)
            .raw("supportedVersions", &Array::of_strings([Revision::MODERN.as_str()]))),
        (Some(Method::ListTools), _) => Ok(listing.raw("tools", include_str!("tools.json"))),
        (Some(Method::CallTool), Some(program)) => run(&program, &settings)
            .await
            .map(|result| Object::extending(&result))
            .map_err(|error| error_object(code::INTERNAL, &format!("{error:#}"))),
        (Some(Method::CallTool), None) => {
            Err(error_object(code::INVALID_PARAMS, "`code` must be a string"))
        }
        _ => Err(error_object(code::METHOD_NOT_FOUND, "Method not found")),
    };
    let reply = match result {
        Ok(result) => message::result(&id, &result.str("resultType", "complete").finish()),
        Err(error) => message::error(Some(&id), &error.finish()),
    };
    // Blocking, so that a cancellation cannot leave half a line.
    writeln!(std::io::stdout().lock(), "{}", on_one_line(reply))
}

/// The tool's result. If this is dropped or its process dies, the supervisor's stdin ends.
async fn run(program: &str, settings: &Python) -> Result<String> {
    let mut supervisor = Command::new("/proc/self/exe")
        .arg0("countersign")
        .args([SUPERVISE, &serde_json::to_string(settings)?])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        // Out of reach of the signal with which the gateway ends this server's group.
        .process_group(0)
        .spawn()
        .context("cannot start the sandbox's supervisor")?;
    let group = supervisor.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    let mut stdin = supervisor.stdin.take().context("the supervisor has no stdin")?;
    stdin.write_all((quote(program) + "\n").as_bytes()).await?;
    let output = supervisor.wait_with_output().await?;
    if let (None, Some(group)) = (output.status.code(), group) {
        // It fails only when runsc has ended too.
        let _ = kill_process_group(group, Signal::KILL);
        bail!("the sandbox's supervisor was killed");
    }
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{}", said.trim().trim_start_matches("error: "));
    Ok(String::from_utf8(output.stdout)?)
}
