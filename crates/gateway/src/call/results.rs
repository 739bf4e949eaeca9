//! A server's response as its client receives it. What no rule here names keeps its bytes.

use http::StatusCode;
use policy::{Action, Item, expand_template};
use wire::{Feature, Json, Kind, Message, Method, Node, Object, Patch, Refusal, Section};
use wire::{code, message, meta, notice, quote};

use super::content::{self, clean_meta};
use super::failures::bad_reply;
use super::rounds;
use super::{Call, handles, parking, questions, resolve};
use crate::client::{Client, Request};
use crate::reply::Reply;

/// The specification's limit.
const MAX_SUGGESTIONS: usize = 100;

pub(super) fn shape(request: &Request, call: &Call, response: &Message) -> Result<Reply, Refusal> {
    let Some(result) = response.result() else { return error(request, call, response) };
    let (client, item) = (call.client, &*call.item);
    let mut patch = Patch::new();
    let result_type = result.get("resultType").filter(|declared| !declared.is_null());
    match result_type.map(|declared| declared.as_str().unwrap_or_default()).as_deref() {
        None | Some("complete") => {
            complete(request, call, result, &mut patch)?;
            match (client.is_modern(), result_type) {
                (true, None) => patch.set(result, "resultType", r#""complete""#),
                (true, Some(_)) => {}
                (false, _) => patch.remove_key(result, "resultType"),
            }
        }
        Some("input_required") if request.method.has_rounds() => {
            questions::prepare_all(client, item, result, &mut patch)?;
            if let Some(sealed) =
                rounds::state_for(request, call, result.get_str("requestState").as_deref())?
            {
                patch.set(result, "requestState", quote(&sealed));
            }
        }
        Some("task")
            if request.method == Method::CallTool && client.capabilities.has(Feature::Tasks) =>
        {
            let sealed =
                result.get_str("taskId").and_then(|id| resolve::seal_task(client, item, &id));
            task(
                client,
                item,
                &sealed.ok_or_else(|| bad_reply(item, "its task has no id"))?,
                result,
                &mut patch,
            )?;
        }
        Some(_) => return Err(bad_reply(item, "its `resultType` was not agreed on")),
    }
    let server_info =
        client.is_modern().then(|| (meta::SERVER_INFO, wire::implementation().to_owned()));
    clean_meta(result, &mut patch, server_info);
    Ok(Reply::ok(message::patched_result(request.id(), result, &patch)))
}

/// The parameters of `notifications/tasks` for the client that knows the task as `sealed`.
pub(crate) async fn task_notice(
    client: &Client,
    tool: &Item,
    sealed: &str,
    update: &Message,
) -> Option<String> {
    let params = update.params().filter(|_| update.is(notice::TASK))?;
    handles::bind(client, tool, Some(params)).await.ok()?;
    let mut patch = super::without_forged_meta(params);
    task(client, tool, sealed, params, &mut patch).ok()?;
    Some(patch.render(params))
}

fn complete<'a>(
    request: &Request,
    call: &Call,
    result: Node<'a>,
    patch: &mut Patch<'a>,
) -> Result<(), Refusal> {
    let (client, item) = (call.client, &*call.item);
    let list = |holder: Option<Node<'a>>, key: &str| {
        let list =
            holder.and_then(|holder| holder.get(key)).filter(|list| list.kind() == Kind::Array);
        list.map(Node::items).ok_or_else(|| bad_reply(item, &format!("it has no list of `{key}`")))
    };
    match request.method {
        Method::CallTool => {
            if result.get("content").is_some() || result.get("structuredContent").is_none() {
                drop(list(Some(result), "content")?);
            }
            content::tool_result(client, item, result, patch);
        }
        Method::GetPrompt => {
            for blocks in
                list(Some(result), "messages")?.filter_map(|message| message.get("content"))
            {
                blocks
                    .items()
                    .chain([blocks])
                    .for_each(|one| content::block(client, item, one, patch));
            }
        }
        Method::ReadResource => {
            let mut kept = list(Some(result), "contents")?
                .map(|part| resource_part(client, item, part, patch));
            if kept.next().map(|first| kept.fold(first, |any, kept| any | kept)) == Some(false) {
                let refusal =
                    Item::unknown(Section::Templates).detail("no part of the answer may be read");
                return Err(resolve::naming_uri(refusal, request.message.params()));
            }
            cache_hints(client, result, patch);
        }
        Method::Complete => {
            let values = list(result.get("completion"), "values")?;
            let hidden = values.enumerate().filter(|(at, value)| {
                *at >= MAX_SUGGESTIONS || !may_suggest(request, call, *value)
            });
            if hidden.map(|(_, value)| patch.remove(value)).count() > 0 {
                result
                    .path(["completion", "total"])
                    .into_iter()
                    .for_each(|total| patch.remove(total));
            }
        }
        _ if result.get("taskId").is_some() => {
            task(client, item, &request.text_param("taskId")?, result, patch)?
        }
        _ => {}
    }
    Ok(())
}

/// A read may bring other resources than the one asked for. Returns whether this one stays.
fn resource_part<'a>(client: &Client, item: &Item, part: Node<'a>, patch: &mut Patch<'a>) -> bool {
    let uri =
        part.get_str("uri").filter(|uri| *uri == item.name || client.may_read(&item.server, uri));
    match &uri {
        Some(_) if client.endpoint().is_some() => {}
        Some(uri) => patch.set(part, "uri", quote(&client.exposed_uri(&item.server, uri))),
        None => patch.remove(part),
    }
    uri.is_some()
}

/// Whatever the server thinks, this answer depended on who asked.
fn cache_hints<'a>(client: &Client, result: Node<'a>, patch: &mut Patch<'a>) {
    if !client.is_modern() {
        return ["ttlMs", "cacheScope"].into_iter().for_each(|key| patch.remove_key(result, key));
    }
    if result.get("ttlMs").and_then(Node::as_u64).is_none() {
        patch.set(result, "ttlMs", "0");
    }
    patch.set(result, "cacheScope", r#""private""#);
}

/// A suggestion must not name a resource that the caller cannot read.
fn may_suggest(request: &Request, call: &Call, value: Node) -> bool {
    let Action::Complete(template) = &call.action else { return true };
    let param = |path: &[&str]| request.message.params()?.path(path)?.as_str();
    let completed = param(&["argument", "name"]);
    let uri = expand_template(&template.name, |name| match completed.as_deref() == Some(name) {
        true => value.as_str().map(Into::into),
        false => param(&["context", "arguments", name]).map(Into::into),
    });
    template.section != Section::Templates || call.client.may_know(&template.server, &uri)
}

fn task<'a>(
    client: &Client,
    tool: &Item,
    sealed: &str,
    task: Node<'a>,
    patch: &mut Patch<'a>,
) -> Result<(), Refusal> {
    patch.set(task, "taskId", quote(sealed));
    if let Some(result) = task.get("result") {
        content::tool_result(client, tool, result, patch);
        clean_meta(result, patch, None);
    }
    task.get("error").into_iter().for_each(|error| clean_error(error, patch));
    questions::prepare_all(client, tool, task, patch)
}

fn error(request: &Request, call: &Call, response: &Message) -> Result<Reply, Refusal> {
    let (client, item) = (call.client, &*call.item);
    let error = response.error().ok_or_else(|| bad_reply(item, "it is empty"))?;
    let mut patch = Patch::new();
    clean_error(error, &mut patch);
    let reading = request.method == Method::ReadResource;
    if let Some(uri) = error.path(["data", "uri"]).filter(|_| reading) {
        patch.replace(uri, request.message.param("uri").map_or("null", Node::raw));
    }
    let mut status = StatusCode::OK;
    match (response.error_code().unwrap_or_default(), client.is_modern()) {
        (code::LEGACY_URL_REQUIRED, _) => {
            let mut questions = Object::new();
            for (position, params) in
                error.path(["data", "elicitations"]).into_iter().flat_map(Node::items).enumerate()
            {
                let question =
                    Object::new().str("method", questions::ELICIT).raw("params", params.raw());
                let question = Json::parse(question.finish())
                    .map_err(|_| bad_reply(item, "it nests too deep"))?;
                let prepared = questions::prepare(client, item, question.root())?;
                patch.replace(params, prepared.params().to_owned());
                questions = questions.raw(&format!("page-{position}"), &prepared.input_request());
            }
            if client.is_modern() {
                let asks =
                    request.method.has_rounds() && questions.clone().unless_empty().is_some();
                let state = rounds::state_for(request, call, None)?;
                let reply = asks.then(|| parking::input_required(request, questions, state, None));
                return reply
                    .ok_or_else(|| bad_reply(item, "it asks for a page that cannot be offered"));
            }
        }
        (code::LEGACY_RESOURCE_NOT_FOUND, true) => {
            patch.set(error, "code", code::INVALID_PARAMS.to_string())
        }
        (code::INVALID_PARAMS, false) if reading && call.server_is_modern => {
            patch.set(error, "code", code::LEGACY_RESOURCE_NOT_FOUND.to_string());
        }
        (code::MISSING_CAPABILITY, true) if call.server_is_modern => {
            status = StatusCode::BAD_REQUEST
        }
        // A legacy server means something else by these, and a modern client would send again.
        (code::UNSUPPORTED_VERSION..=code::HEADER_MISMATCH, true) => {
            patch.set(error, "code", code::INTERNAL.to_string());
        }
        _ => {}
    }
    Ok(Reply { status, ..Reply::ok(message::error(Some(request.id()), &patch.render(error))) })
}

/// Only the gateway may say what the gateway decided.
fn clean_error<'a>(error: Node<'a>, patch: &mut Patch<'a>) {
    let data = error.get("data").into_iter().flat_map(Node::members);
    data.filter(|(key, _)| key.starts_with(meta::OURS))
        .for_each(|(_, forged)| patch.remove(forged));
}
