//! Gathers writes into batches, so that many callers share a commit and a sync.
//!
//! One task commits batches and another syncs them, so a commit does not wait for an earlier
//! sync. Both block only on the blocking pool, and wake the callers from inside the runtime: a
//! batch crosses threads once each way, however many records it holds.

use std::fs::File;
use std::mem;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce, mpsc};
use tokio::task::{spawn_blocking, yield_now};

use crate::StoreError;
use crate::writer::{Write, Writer};

/// A batch that has reached this size takes no more writes.
const MAX_BYTES: usize = 32 * 1024 * 1024;
/// Counted for each write on top of its text.
const WRITE_OVERHEAD: usize = 256;
const MAX_UNSYNCED_BATCHES: usize = 4096;
const PROBE_EVERY: Duration = Duration::from_millis(250);

/// What a write must be able to survive before its caller goes on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// The process being killed.
    Written,
    /// Power loss.
    Synced,
}

/// Dropping it ends its tasks once they have written what is waiting.
pub struct Queue(Arc<Shared>);

impl Queue {
    /// `log` is the write-ahead log of the writer's database.
    pub fn start(writer: Writer, log: PathBuf) -> Result<Self, StoreError> {
        let file = File::options().write(true).open(&log).map_err(StoreError::at(&log))?;
        let shared = Arc::new(Shared::default());
        let (to_sync, unsynced) = mpsc::channel(MAX_UNSYNCED_BATCHES);
        tokio::spawn(commit_batches(shared.clone(), writer, to_sync));
        tokio::spawn(sync_batches(shared.clone(), Arc::new(file), log, unsynced));
        Ok(Self(shared))
    }

    /// Queues at once; the future only reports. `bytes` is the size of the text that `write` holds.
    pub fn push(
        &self,
        write: Write,
        bytes: usize,
        durability: Durability,
    ) -> impl Future<Output = Result<(), StoreError>> + Send + use<> {
        let mut batch = self.0.waiting.lock();
        let first = batch.writes.is_empty();
        let outcome = (batch.bytes < MAX_BYTES).then(|| {
            batch.bytes += bytes + WRITE_OVERHEAD;
            batch.writes.push(write);
            match durability {
                Durability::Written => batch.written.0.clone(),
                Durability::Synced => batch.synced.get_or_insert_default().0.clone(),
            }
        });
        drop(batch);
        if first {
            self.0.wake.notify_one();
        }
        async move { outcome.ok_or(StoreError::Overloaded)?.wait().await.clone() }
    }

    pub fn is_writable(&self) -> bool {
        !self.0.failing.load(Ordering::Relaxed)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.0.dropped.store(true, Ordering::Release);
        self.0.wake.notify_one();
    }
}

#[derive(Default)]
struct Shared {
    waiting: Mutex<Batch>,
    wake: Notify,
    failing: AtomicBool,
    dropped: AtomicBool,
}

impl Shared {
    fn fail(&self, error: &StoreError) {
        if !self.failing.swap(true, Ordering::Relaxed) {
            tracing::error!(
                "the store cannot be written, so calls are refused until it can: {error}"
            );
            self.wake.notify_one();
        }
    }
}

#[derive(Default)]
struct Batch {
    writes: Vec<Write>,
    bytes: usize,
    written: Promise,
    synced: Option<Promise>,
}

/// One outcome for all who wait on a batch. Dropped unsettled, it fails them.
#[derive(Default)]
struct Promise(Arc<SetOnce<Result<(), StoreError>>>);

impl Promise {
    fn settle(&self, outcome: &Result<(), StoreError>) {
        // The first outcome stands.
        let _ = self.0.set(outcome.clone());
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.settle(&Err(StoreError::Stopped));
    }
}

async fn commit_batches(shared: Arc<Shared>, writer: Writer, to_sync: mpsc::Sender<Promise>) {
    let writer = Arc::new(Mutex::new(writer));
    loop {
        if shared.failing.load(Ordering::Relaxed) {
            let _ = tokio::time::timeout(PROBE_EVERY, shared.wake.notified()).await;
        } else {
            shared.wake.notified().await;
        }
        // Lets every task that is ready to run add its write first.
        yield_now().await;

        let dropped = shared.dropped.load(Ordering::Acquire);
        let recovering = shared.failing.load(Ordering::Relaxed);
        let Batch { writes, written, synced, .. } = mem::take(&mut *shared.waiting.lock());
        if recovering || !writes.is_empty() {
            let writer = writer.clone();
            let commit = spawn_blocking(move || {
                let mut writer = writer.lock();
                if recovering {
                    writer.probe()?;
                }
                writer.commit(writes)
            });
            let outcome = commit.await.unwrap_or(Err(StoreError::Stopped));
            match &outcome {
                Err(error) => shared.fail(error),
                Ok(()) if recovering => {
                    shared.failing.store(false, Ordering::Relaxed);
                    tracing::info!("the store can be written again");
                }
                Ok(()) => {}
            }
            written.settle(&outcome);
            match synced {
                Some(synced) if outcome.is_ok() => drop(to_sync.send(synced).await),
                Some(synced) => synced.settle(&outcome),
                None => {}
            }
        }
        if dropped {
            return;
        }
    }
}

/// A commit is durable once the log is: SQLite syncs the database itself before reusing the log.
async fn sync_batches(
    shared: Arc<Shared>,
    log: Arc<File>,
    path: PathBuf,
    mut unsynced: mpsc::Receiver<Promise>,
) {
    let mut promises = Vec::new();
    let mut outcome = Ok(());
    while unsynced.recv_many(&mut promises, MAX_UNSYNCED_BATCHES).await > 0 {
        // A failure stands until the store recovers: later commits lie behind what may be lost.
        if outcome.is_ok() || !shared.failing.load(Ordering::Relaxed) {
            let log = log.clone();
            outcome = match spawn_blocking(move || log.sync_data()).await {
                Ok(synced) => synced.map_err(StoreError::at(&path)),
                Err(stopped) => Err(stopped.into()),
            };
            if let Err(error) = &outcome {
                shared.fail(error);
            }
        }
        promises.drain(..).for_each(|promise| promise.settle(&outcome));
    }
}
