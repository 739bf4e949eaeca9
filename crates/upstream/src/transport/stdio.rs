//! One message a line, over a process's standard streams.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStderr, ChildStdin, ChildStdout};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;
use wire::json::on_one_line;
use wire::message::salvage_id;
use wire::{MAX_MESSAGE_BYTES, Message};

use super::process::{Adviser, Process};
use crate::Failure;
use crate::failure::too_large;
use crate::router::Router;

const QUEUED_LINES: usize = 4096;
const READ_BYTES: usize = 64 * 1024;
const STDERR_TAIL_BYTES: usize = 4096;
/// For what a process wrote just before it ended.
const LAST_WORDS: Duration = Duration::from_millis(200);
/// How much of each end of an unreadable line is searched for its id.
const EDGE_BYTES: usize = 128;

/// Serves `router` until either it closes or the process ends. Returns the process's input.
pub(super) fn attach(
    mut process: Process,
    router: Arc<Router>,
    processes: &TaskTracker,
) -> mpsc::Sender<String> {
    let (sender, lines) = mpsc::channel(QUEUED_LINES);
    let adviser = process.adviser();
    let child = process.child();
    let (Some(stdin), Some(stdout), Some(stderr)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return sender;
    };
    let tail = Arc::new(Mutex::new(Vec::new()));
    let writer = tokio::spawn(write_lines(stdin, lines));
    let mut reader = tokio::spawn(read_lines(stdout, router.clone(), adviser.clone()));
    let mut errors = tokio::spawn(keep_tail(stderr, tail.clone(), adviser));
    processes.spawn(async move {
        tokio::select! {
            _ = &mut reader => {}
            _ = process.child().wait() => drop(timeout(LAST_WORDS, &mut reader).await),
            () = router.closed.cancelled() => {}
        }
        writer.abort();
        let status = process.stop().await.map(|status| status.to_string()).unwrap_or_default();
        drop(timeout(LAST_WORDS, &mut errors).await);
        let said = String::from_utf8_lossy(&tail.lock()).trim().to_owned();
        let said = if said.is_empty() { said } else { format!("; it last wrote: {said}") };
        router.close(Failure::Broken(format!("its process ended ({status}){said}")));
        reader.abort();
        errors.abort();
    });
    sender
}

/// Hands one message from a shared channel to its request, or fails that request.
pub(super) fn deliver(line: Vec<u8>, router: &Router) {
    // Servers print banners and logs among their messages.
    if !line.trim_ascii_start().starts_with(b"{") {
        return;
    }
    let edges = edges(&line);
    match Message::from_server(line) {
        Ok(message) => router.deliver(message),
        Err(error) => {
            if let Some(id) = id_in(edges.as_flattened()) {
                router.fail(Some(id), error.into());
            }
        }
    }
}

async fn write_lines(mut stdin: ChildStdin, mut lines: mpsc::Receiver<String>) {
    let mut batch = Vec::new();
    while lines.recv_many(&mut batch, 64).await > 0 {
        let text: String = batch.drain(..).map(|line| on_one_line(line) + "\n").collect();
        if stdin.write_all(text.as_bytes()).await.is_err() {
            return;
        }
    }
}

async fn read_lines(
    stdout: ChildStdout,
    router: Arc<Router>,
    adviser: Option<Arc<Adviser>>,
) -> std::io::Result<()> {
    let mut stdout = BufReader::with_capacity(READ_BYTES, stdout);
    loop {
        let mut line = Vec::new();
        if (&mut stdout).take(MAX_MESSAGE_BYTES as u64 + 2).read_until(b'\n', &mut line).await? == 0
        {
            return Ok(());
        }
        if line.trim_ascii_end().len() <= MAX_MESSAGE_BYTES {
            if let Some(adviser) = &adviser {
                adviser.hear_reply(&line);
            }
            deliver(line, &router);
            // Reading from the buffer never yields, and inboxes must get their turn to drain.
            tokio::task::coop::consume_budget().await;
            continue;
        }
        // Skip to the end of the line, keeping only its two ends.
        while !line.ends_with(b"\n") {
            line.drain(EDGE_BYTES..line.len() - EDGE_BYTES);
            if (&mut stdout).take(READ_BYTES as u64).read_until(b'\n', &mut line).await? == 0 {
                return Ok(());
            }
        }
        router.fail(id_in(&line), too_large());
    }
}

/// A full pipe would block the server, so this is read even though only its end is kept.
async fn keep_tail(stderr: ChildStderr, tail: Arc<Mutex<Vec<u8>>>, adviser: Option<Arc<Adviser>>) {
    let (mut stderr, mut line) = (BufReader::new(stderr), Vec::new());
    let longest = STDERR_TAIL_BYTES as u64;
    while (&mut stderr).take(longest).read_until(b'\n', &mut line).await.is_ok_and(|read| read > 0)
    {
        if let Some(adviser) = &adviser {
            adviser.hear(line.trim_ascii_end());
        }
        let mut tail = tail.lock();
        tail.append(&mut line);
        // Whole lines only: half a credential could not be recognized and masked.
        if let Some(excess) = tail.len().checked_sub(STDERR_TAIL_BYTES) {
            let line_end = tail.iter().skip(excess).position(|byte| *byte == b'\n');
            let cut = line_end.map_or(tail.len(), |end| excess + end);
            tail.drain(..cut);
        }
    }
}

/// The two ends of a line, which is all that [`salvage_id`] looks at.
fn edges(line: &[u8]) -> [[u8; EDGE_BYTES]; 2] {
    let [mut head, mut tail] = [[b' '; EDGE_BYTES]; 2];
    head.iter_mut().zip(line).for_each(|(to, from)| *to = *from);
    tail.iter_mut().rev().zip(line.iter().rev()).for_each(|(to, from)| *to = *from);
    [head, tail]
}

fn id_in(line: &[u8]) -> Option<u64> {
    salvage_id(line)?.trim_matches('"').parse().ok()
}
