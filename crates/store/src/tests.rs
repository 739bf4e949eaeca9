use std::fs;
use std::ops::{ControlFlow, RangeInclusive};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::Duration;

use rusqlite::Connection;
use wire::Digest;

use crate::chain::{self, Link};
use crate::database::Identity;
use crate::*;

struct Site(tempfile::TempDir);

impl Site {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Twenty records, with checkpoints at 10 and 20.
    async fn filled() -> Self {
        let site = Self::new();
        site.record(1..=10).await;
        site.record(11..=20).await;
        site
    }

    fn folder(&self) -> PathBuf {
        self.0.path().join("state")
    }

    fn file(&self) -> PathBuf {
        self.0.path().join("checkpoints.jsonl")
    }

    fn open(&self) -> Result<Store, StoreError> {
        let checkpoints = Checkpoints { file: Some(self.file()), every: Duration::from_secs(3600) };
        Store::open(&self.folder(), &Key::load(&self.folder())?, checkpoints)
    }

    async fn record(&self, numbers: RangeInclusive<u32>) {
        let store = self.open().unwrap();
        for n in numbers {
            drop(store.append(
                &format!("{:026}", n / 2),
                format!("{{\"n\":{n}}}"),
                Durability::Written,
            ));
        }
        store.close().await;
    }

    fn db(&self) -> Connection {
        Connection::open(self.folder().join("countersign.db")).unwrap()
    }

    fn verify(&self) -> Verification {
        Audit::open(&self.folder()).unwrap().verify(None, Some(&self.file())).unwrap()
    }

    fn faults(&self) -> Vec<(&'static str, u64)> {
        self.verify().faults.iter().map(|fault| (fault.kind(), fault.seq())).collect()
    }
}

#[tokio::test]
async fn each_tampering_is_one_named_fault() {
    let swap = |a, b| {
        format!(
            "UPDATE records SET seq = 0 WHERE seq = {a}; UPDATE records SET seq = {a} WHERE seq = {b}; UPDATE records SET seq = {b} WHERE seq = 0"
        )
    };
    let swap_contents = "CREATE TEMP TABLE old AS SELECT * FROM records;
        UPDATE records SET (call, body) = (SELECT call, body FROM old WHERE old.seq = 11 - records.seq) WHERE seq IN (3, 8)";
    for (sql, fault) in [
        ("UPDATE records SET body = '{}' WHERE seq = 5", ("edited", 5)),
        ("UPDATE records SET call = 'x' WHERE seq = 20", ("edited", 20)),
        ("UPDATE records SET hash = x'ff' WHERE seq = 10", ("edited", 10)),
        ("UPDATE records SET body = CAST(body AS BLOB) WHERE seq = 1", ("edited", 1)),
        ("UPDATE records SET body = '{}'", ("edited", 1)),
        ("INSERT INTO records VALUES (-4, 'x', '{}', 'x')", ("edited", 0)),
        ("DELETE FROM records WHERE seq BETWEEN 8 AND 12", ("removed", 8)),
        ("DELETE FROM records WHERE seq = 1", ("removed", 1)),
        (&swap(3, 4), ("reordered", 3)),
        (&swap(3, 5), ("reordered", 3)),
        (&swap(10, 20), ("reordered", 10)),
        (swap_contents, ("reordered", 3)),
        ("DELETE FROM records WHERE seq > 7; DELETE FROM checkpoints", ("truncated", 8)),
        ("UPDATE checkpoints SET time = x'00'", ("forged", 10)),
    ] {
        let site = Site::filled().await;
        site.db().execute_batch(sql).unwrap();
        assert_eq!(site.faults(), [fault], "{sql}");
    }
}

#[tokio::test]
async fn a_restart_hides_neither_a_cut_nor_a_recomputed_chain() {
    let site = Site::filled().await;
    site.db().execute_batch("DELETE FROM records WHERE seq > 15; DELETE FROM checkpoints").unwrap();
    site.record(21..=30).await;
    assert_eq!(
        site.verify().faults.iter().map(Fault::to_string).collect::<Vec<_>>(),
        ["records 16 to 20 were removed"]
    );

    let site = Site::filled().await;
    let db = site.db();
    let mut link = Link::origin(&Identity::read(&db).unwrap().id);
    for _ in 1..=20 {
        link = link.next(chain::content("x", "{}"));
        let rewrite = "UPDATE records SET call = 'x', body = '{}', hash = ?2 WHERE seq = ?1";
        db.execute(rewrite, (link.seq, link.hash.to_string())).unwrap();
    }
    assert_eq!(site.faults(), [("recomputed", 10)]);
    site.record(21..=30).await;
    assert_eq!(site.faults(), [("recomputed", 10)]);
}

#[tokio::test]
async fn the_checkpoint_file_may_be_untidy_but_not_false() {
    let site = Site::filled().await;
    let clean = fs::read_to_string(site.file()).unwrap();
    fs::write(site.file(), format!("\u{feff}{}{{\"store\":\"ab", clean.replace('\n', "\r\n\r\n")))
        .unwrap();
    site.db().execute_batch("DELETE FROM checkpoints").unwrap();
    assert_eq!((site.faults(), site.verify().checkpoints), (vec![], 2));
    site.record(21..=22).await;
    site.db().execute_batch("DELETE FROM checkpoints").unwrap();
    assert_eq!((site.faults(), site.verify().checkpoints, site.verify().unsealed), (vec![], 3, 0));

    fs::write(site.file(), clean.replace("\"seq\":20", "\"seq\":19")).unwrap();
    assert_eq!((site.faults(), site.verify().unsealed), (vec![("forged", 19)], 12));
    fs::copy(Site::filled().await.file(), site.file()).unwrap();
    assert_eq!(site.faults(), [("foreign", 10)]);
}

#[tokio::test]
async fn two_writers_keep_one_chain_and_only_one_may_claim() {
    let site = Site::new();
    let stores = [site.open().unwrap(), site.open().unwrap()];
    for _ in 0..50 {
        let (a, b) = tokio::join!(
            stores[0].append("a", "{}".into(), Durability::Written),
            stores[1].append("b", "{}".into(), Durability::Synced)
        );
        a.and(b).unwrap();
    }
    assert_eq!((site.verify().records, site.faults()), (100, vec![]));
    stores[0].claim().unwrap();
    assert!(matches!(stores[1].claim(), Err(StoreError::Claimed(_))));
    stores[0].close().await;
    stores[1].claim().unwrap();
    for path in fs::read_dir(site.folder())
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .chain([site.folder()])
    {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
}

#[tokio::test]
async fn reading_crosses_pages_and_spans() {
    let site = Site::new();
    assert!(
        matches!(Audit::open(&site.folder()), Err(StoreError::Missing(_)))
            && !site.folder().exists()
    );
    site.record(1..=2100).await;
    let audit = Audit::open(&site.folder()).unwrap();
    for first in [2, 1024, 2048, 2098] {
        let found = audit.call(&format!("{:026}", first / 2)).unwrap();
        assert_eq!(found.iter().map(|record| record.seq).collect::<Vec<_>>(), [first, first + 1]);
    }
    for (order, expected) in [
        (Order::OldestFirst, Vec::from_iter(1..=2100)),
        (Order::NewestFirst, Vec::from_iter((1..=2100).rev())),
    ] {
        let mut seen = Vec::new();
        let visit = |record: Record| {
            seen.push(record.seq);
            ControlFlow::Continue(())
        };
        audit.each(order, visit).unwrap();
        assert_eq!(seen, expected);
    }
}

#[tokio::test]
async fn another_key_and_a_newer_format_are_refused() {
    let (site, other) = (Site::filled().await, Site::filled().await);
    site.db().pragma_update(None, "user_version", 99).unwrap();
    assert!(matches!(site.open(), Err(StoreError::Newer { found: 99, .. })));
    fs::rename(site.folder().join("key"), other.folder().join("key")).unwrap();
    assert!(matches!(site.open(), Err(StoreError::LostKey(_))));
    assert!(matches!(other.open(), Err(StoreError::WrongKey)));
}

#[tokio::test]
async fn a_failed_job_is_undone_alone_and_a_failed_store_recovers() {
    let site = Site::new();
    let store = site.open().unwrap();
    let job = store.write(Durability::Written, 0, |transaction| {
        transaction.append("a", "{}").and(Err::<(), _>(StoreError::Crypto))
    });
    store.append("b", "{}".into(), Durability::Written).await.unwrap();
    assert!(job.await.is_err() && store.is_writable());

    site.db().execute_batch("ALTER TABLE records RENAME TO away").unwrap();
    assert!(
        store.append("c", "{}".into(), Durability::Synced).await.is_err() && !store.is_writable()
    );
    site.db().execute_batch("ALTER TABLE away RENAME TO records").unwrap();
    let recovery = async {
        while !store.is_writable() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), recovery).await.unwrap();
    store.append("d", "{}".into(), Durability::Synced).await.unwrap();
    assert_eq!((site.verify().records, site.faults()), (2, vec![]));
}

#[tokio::test]
async fn handles_and_idempotency_keys_belong_to_the_first() {
    let site = Site::new();
    let store = site.open().unwrap();
    let [key, first, second] = ["key", "first", "second"].map(Digest::of);
    assert_eq!(store.handle_owner(key).await.unwrap(), None);
    store.bind_handle(key, first, 0).await.unwrap();
    store.bind_handle(key, second, 0).await.unwrap();
    assert_eq!(store.handle_owner(key).await.unwrap(), Some(first));

    let begin = async |call, now| store.begin_once(key, call, now).await.unwrap();
    assert_eq!(
        [begin(first, 0).await, begin(first, 0).await, begin(second, 0).await],
        [Once::First, Once::Unfinished, Once::Different]
    );
    store.finish_once(key, None).await.unwrap();
    assert_eq!(begin(second, 0).await, Once::First);
    store.finish_once(key, Some("the outcome".into())).await.unwrap();
    let stored: String =
        site.db().query_row("SELECT outcome FROM once", [], |row| row.get(0)).unwrap();
    assert!(!stored.contains("the outcome"));
    assert_eq!(begin(second, 86_399).await, Once::Done("the outcome".into()));
    assert_eq!(begin(first, 86_400).await, Once::First);
}
