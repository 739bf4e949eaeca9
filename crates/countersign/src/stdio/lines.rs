//! One message a line, on the standard streams.

use std::io::{self, BufRead, Read};

use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use wire::MAX_MESSAGE_BYTES;

/// Hosts on Windows put one before the first line, or before each.
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
const LINE_BYTES: usize = BYTE_ORDER_MARK.len() + MAX_MESSAGE_BYTES + b"\r\n".len();
/// How much is kept of each end of a line that is too long.
const EDGE_BYTES: usize = 1024;
const QUEUED_LINES: usize = 16;

pub(super) enum Line {
    Whole(Vec<u8>),
    /// Only its two ends.
    TooLong(Vec<u8>),
}

pub(super) fn input() -> mpsc::Receiver<Line> {
    let (sender, lines) = mpsc::channel(1);
    // Not on the runtime, whose shutdown would wait for the read to return.
    std::thread::spawn(move || {
        let mut stdin = io::stdin().lock();
        while let Ok(Some(line)) = read_line(&mut stdin) {
            let is_blank = matches!(&line, Line::Whole(text) if text.is_empty());
            if !is_blank && sender.blocking_send(line).is_err() {
                break;
            }
        }
    });
    lines
}

/// Where to send JSON text, and the writer, which ends with the last sender or with stdout.
pub(super) fn output() -> (mpsc::Sender<String>, impl Future<Output = io::Result<()>>) {
    let (sender, mut messages) = mpsc::channel(QUEUED_LINES);
    let writer = async move {
        let mut stdout = tokio::io::stdout();
        while let Some(message) = messages.recv().await {
            stdout.write_all((wire::json::on_one_line(message) + "\n").as_bytes()).await?;
            stdout.flush().await?;
        }
        Ok(())
    };
    (sender, writer)
}

fn read_line(input: &mut impl BufRead) -> io::Result<Option<Line>> {
    let mut line = Vec::new();
    let mut read_more = |line: &mut Vec<u8>| {
        let count = input.by_ref().take(LINE_BYTES as u64).read_until(b'\n', line)?;
        io::Result::Ok(count == LINE_BYTES && !line.ends_with(b"\n"))
    };
    let mut unfinished = read_more(&mut line)?;
    if line.is_empty() {
        return Ok(None);
    }
    if line.starts_with(BYTE_ORDER_MARK) {
        line.drain(..BYTE_ORDER_MARK.len());
    }
    if !unfinished && line.trim_ascii_end().len() <= MAX_MESSAGE_BYTES {
        line.truncate(line.trim_ascii_end().len());
        return Ok(Some(Line::Whole(line)));
    }
    loop {
        line.drain(EDGE_BYTES..line.len() - EDGE_BYTES);
        if !unfinished {
            return Ok(Some(Line::TooLong(line)));
        }
        unfinished = read_more(&mut line)?;
    }
}
