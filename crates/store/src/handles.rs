//! Who may use each state handle that a server has given out.

use rusqlite::OptionalExtension;
use wire::Digest;

use crate::{Durability, Store, StoreError};

impl Store {
    /// The first owner keeps the handle. `now` is in Unix seconds.
    pub async fn bind_handle(
        &self,
        handle: Digest,
        owner: Digest,
        now: i64,
    ) -> Result<(), StoreError> {
        self.write(Durability::Written, 0, move |transaction| {
            let insert = "INSERT INTO handles (handle, owner, created) VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
            transaction.execute(insert, (handle.to_string(), owner.to_string(), now)).map(drop)
        })
        .await
    }

    pub async fn handle_owner(&self, handle: Digest) -> Result<Option<Digest>, StoreError> {
        self.read(move |db| {
            let mut query = db.prepare_cached("SELECT owner FROM handles WHERE handle = ?1")?;
            let owner: Option<String> =
                query.query_row([handle.to_string()], |row| row.get(0)).optional()?;
            owner
                .map(|owner| owner.parse())
                .transpose()
                .map_err(|_| StoreError::Damaged("a handle's owner is unreadable"))
        })
        .await
    }
}
