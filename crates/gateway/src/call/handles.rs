//! State handles: a value that a server gave to one caller works for no other.

use policy::{Allowed, Item};
use wire::{Digest, Node, Reason, Refusal};

use crate::client::Client;
use crate::record::store_unavailable;

pub(super) async fn check(client: &Client, allowed: &Allowed) -> Result<(), Refusal> {
    let item = allowed.item();
    let Some(argument) = item.handle.as_ref().and_then(|handle| handle.argument.as_ref()) else {
        return Ok(());
    };
    let given = allowed.arguments().and_then(|arguments| arguments.get(argument));
    let Some(given) = given.filter(|given| !given.is_null()) else { return Ok(()) };
    let owner = Box::pin(client.shared.store.handle_owner(digest(item, given))).await;
    if owner.map_err(|error| store_unavailable(&error, false))? == Some(client.principal.key) {
        return Ok(());
    }
    let message =
        format!("This `{argument}` was not given to this caller; get one of your own first.");
    Err(Refusal::new(Reason::ForeignHandle, message))
}

/// Notes whose handle it is before the result leaves.
pub(super) async fn bind(
    client: &Client,
    item: &Item,
    result: Option<Node<'_>>,
) -> Result<(), Refusal> {
    let Some(path) = item.handle.as_ref().and_then(|handle| handle.result.as_ref()) else {
        return Ok(());
    };
    // A finished task wraps the tool's result.
    let result = result.map(|outer| {
        outer.get("result").filter(|_| outer.get("taskId").is_some()).unwrap_or(outer)
    });
    let handle = result.and_then(|result| result.get("structuredContent")?.path(path.split('.')));
    let Some(handle) = handle.filter(|handle| !handle.is_null()) else { return Ok(()) };
    let bound =
        client.shared.store.bind_handle(digest(item, handle), client.principal.key, crate::now());
    Box::pin(bound).await.map_err(|error| store_unavailable(&error, true))
}

fn digest(item: &Item, handle: Node) -> Digest {
    Digest::of_parts([item.server.name.as_bytes(), handle.digest().as_ref()])
}
