//! Long-lived streams: `subscriptions/listen`, and a legacy session's GET stream.

mod follower;
mod watch;

use futures_util::future::join_all;
use tokio::sync::mpsc;
use wire::{Array, Node, Object, Reason, Refusal, Section, message, meta, notice};

use self::follower::Follower;
pub(crate) use self::watch::Quotas;
use self::watch::{Subscription, Target};
use crate::client::{Client, Request, invalid_params};
use crate::reply::{Outlet, Reply, server_info};

const MAX_SUBSCRIPTIONS: usize = 256;

/// From a legacy session's other requests to its stream.
pub(crate) enum Order {
    Watch(String, Box<Subscription>),
    Forget(String),
}

pub(crate) async fn listen(request: &Request, outlet: &Outlet) -> Result<Reply, Refusal> {
    let client = &request.client;
    let filter = request.message.param("notifications").filter(|filter| filter.is_object());
    let filter = filter.ok_or_else(|| invalid_params("`notifications` must be an object"))?;
    if !outlet.streams {
        return Err(Refusal::new(
            Reason::BadRequest,
            "Listening needs `Accept: text/event-stream`.",
        ));
    }
    let named = |key| filter.get(key).into_iter().flat_map(Node::items).filter_map(Node::as_str);
    let resources = named("resourceSubscriptions").map(|uri| Target::Resource(uri.into()));
    let mut targets: Vec<_> =
        resources.chain(named("taskIds").map(|id| Target::Task(id.into()))).collect();
    targets.sort();
    targets.dedup();
    if targets.len() > MAX_SUBSCRIPTIONS {
        return Err(too_many());
    }
    let mut refusals = targets.iter().filter_map(|target| target.action(client).err());
    if let Some(refusal) = refusals.find(|refusal| refusal.reason == Reason::MissingCapability) {
        return Err(refusal);
    }
    let wanted =
        |section: &Section| filter.get(section.listen_key()).and_then(Node::as_bool) == Some(true);
    let sections: Vec<_> = Section::ALL.iter().copied().filter(wanted).collect();
    let mut follower = Follower::new(client.clone(), outlet, &sections, Some(request.id())).await;
    let opened = join_all(targets.iter().map(|target| target.open(client))).await;
    let (mut uris, mut tasks) = (Vec::new(), Vec::new());
    for (target, opened) in targets.into_iter().zip(opened) {
        if let Ok(subscription) = opened {
            match &target {
                Target::Resource(uri) => uris.push(uri.clone()),
                Target::Task(id) => tasks.push(id.clone()),
            }
            follower.watch(target, Some(subscription));
        }
    }
    let listed = |names: Vec<String>| (!names.is_empty()).then(|| Array::of_strings(names));
    let honoured = (sections.iter())
        .fold(Object::new(), |all, section| all.literal(section.listen_key(), true))
        .maybe_raw("resourceSubscriptions", listed(uris))
        .maybe_raw("taskIds", listed(tasks));
    let acknowledgement = Object::new().raw("notifications", &honoured.finish()).finish();
    follower.notify(notice::ACKNOWLEDGED, &acknowledgement).await;
    follower.follow(None).await;
    let meta = server_info().raw(meta::SUBSCRIPTION_ID, request.id()).finish();
    let result = Object::new().str("resultType", "complete").raw("_meta", &meta);
    Ok(Reply::ok(message::result(request.id(), &result.finish())))
}

/// Replaces the session's earlier stream, and takes up its subscriptions with this token.
pub(crate) async fn follow_session(client: Client, outlet: Outlet) {
    let (sender, orders) = mpsc::unbounded_channel();
    let memory = client.shared.sessions.memory(&client);
    let subscriptions = {
        let mut memory = memory.lock();
        memory.stream = Some(sender);
        memory.subscriptions.clone()
    };
    let mut follower = Follower::new(client, &outlet, Section::ALL, None).await;
    subscriptions.into_iter().for_each(|uri| follower.watch(Target::Resource(uri), None));
    follower.follow(Some((orders, memory))).await;
}

pub(crate) async fn subscribe(request: &Request) -> Result<Reply, Refusal> {
    let (client, uri) = (&request.client, request.text_param("uri")?);
    let memory = client.shared.sessions.memory(client);
    let subscription = match Target::Resource(uri.clone()).open(client).await {
        Ok(subscription) => subscription,
        // Already recorded.
        Err(refusal) => return Ok(Reply::refusal(&refusal, None, request.asked())),
    };
    let mut memory = memory.lock();
    if memory.subscriptions.len() >= MAX_SUBSCRIPTIONS {
        return Err(too_many());
    }
    memory.subscriptions.insert(uri.clone());
    if let Some(stream) = &memory.stream {
        drop(stream.send(Order::Watch(uri, subscription.into())));
    }
    Ok(Reply::result(request, Object::new()))
}

pub(crate) fn unsubscribe(client: &Client, uri: String) {
    let memory = client.shared.sessions.memory(client);
    let mut memory = memory.lock();
    if memory.subscriptions.remove(&uri)
        && let Some(stream) = &memory.stream
    {
        drop(stream.send(Order::Forget(uri)));
    }
}

fn too_many() -> Refusal {
    invalid_params(&format!("the limit is {MAX_SUBSCRIPTIONS} subscriptions for each user"))
}
