//! What a call wrote and how it ended, as a tool result.

use std::io;

use config::Python;
use tokio::io::{AsyncRead, AsyncReadExt};
use wire::message::text_block;
use wire::{Array, Object};

const KEPT_BYTES: u64 = 64 * 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Exited(i32),
    Deadline,
    Memory,
}

/// The start of a stream. The rest is read too, so that the writer is not blocked.
pub async fn capture(mut stream: impl AsyncRead + Unpin) -> io::Result<String> {
    let mut kept = Vec::new();
    (&mut stream).take(KEPT_BYTES).read_to_end(&mut kept).await?;
    let text = String::from_utf8_lossy(&kept);
    Ok(match tokio::io::copy(&mut stream, &mut tokio::io::sink()).await? {
        0 => text.into_owned(),
        more => format!("{text}\n[cut after {KEPT_BYTES} bytes; {more} more were written]\n"),
    })
}

pub fn result(ending: Ending, stdout: &str, stderr: &str, settings: &Python) -> String {
    let (status, stopped, last_line) = match ending {
        Ending::Exited(status) => (Some(status), None, format!("exit status: {status}")),
        Ending::Deadline => {
            let line = format!("stopped at the deadline of {:?}", settings.deadline);
            (None, Some("deadline"), line)
        }
        Ending::Memory => {
            let line = format!("stopped for using over {} MiB of memory", settings.memory_mb);
            (None, Some("memory"), line)
        }
    };
    let mut text = String::new();
    for (name, written) in [("stdout", stdout), ("stderr", stderr)] {
        if !written.is_empty() {
            text += &format!("{name}:\n{}\n", written.strip_suffix('\n').unwrap_or(written));
        }
    }
    let structured = Object::new()
        .str("stdout", stdout)
        .str("stderr", stderr)
        .maybe_raw("exit_status", status.map(|status| status.to_string()))
        .maybe_str("stopped", stopped);
    Object::new()
        .raw("content", &Array::of([text_block(&(text + &last_line))]))
        .raw("structuredContent", &structured.finish())
        .literal("isError", ending != Ending::Exited(0))
        .finish()
}
