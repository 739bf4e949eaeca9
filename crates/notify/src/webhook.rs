//! An event, signed as in version 1.0.0 of the Standard Webhooks specification.

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::{DateTime, SecondsFormat};
use config::{Detail, Webhook};
use gateway::Handle;
use http::Request;
use store::{Hold, Notice};
use wire::text::visible;
use wire::{Array, Json, Object, quote};

use crate::describe;
use crate::post::{self, Failure};
use crate::queue::Event;

/// Arguments or facts beyond this are left out, and named in `omitted`.
const MAX_DETAIL_BYTES: usize = 64 * 1024;

pub async fn send(
    gateway: &Handle,
    webhook: &Webhook,
    event: Event,
    notice: &Notice,
    hold: &Hold,
) -> Result<(), Failure> {
    let kind = match event {
        Event::Opened => "hold.opened",
        Event::Reopened => "hold.reopened",
        Event::Ended => "hold.ended",
        Event::Settled => "hold.settled",
    };
    let body = Object::new()
        .str("type", kind)
        .str("timestamp", &timestamp(notice.time))
        .raw("data", &data(gateway, webhook, notice, hold))
        .finish();
    let body = visible(&body).into_owned();
    let (id, now) = (format!("msg_{}_{}", hold.id, notice.seq), gateway::now());
    let key = hmac::Key::new(hmac::HMAC_SHA256, &webhook.key);
    let signature = hmac::sign(&key, format!("{id}.{now}.{body}").as_bytes());
    let request = Request::builder()
        .uri(&webhook.url)
        .header("webhook-id", id)
        .header("webhook-timestamp", now)
        .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)));
    post::json(request, body).await.map(drop)
}

fn data(gateway: &Handle, webhook: &Webhook, notice: &Notice, hold: &Hold) -> String {
    let (call, caller) = (&hold.call, &hold.call.caller);
    // The hold may have moved on while the notice waited.
    let is_current = hold.state == notice.state;
    let needs = hold.needs.iter().map(|need| {
        let answer = hold.answer_to(need).filter(|_| is_current);
        Object::new()
            .str("why", &need.why())
            .maybe_str("rule", need.rule())
            .maybe_str("role", need.by.as_ref())
            .maybe_str("approved_by", answer.map(|answer| &answer.person.name))
            .finish()
    });
    let ending = hold.ending.as_ref().filter(|_| is_current);
    let mut data = Object::new()
        .str("id", &hold.id)
        .str("state", notice.state.as_str())
        .str("url", &gateway::hold_url(&gateway.policy().config, &hold.id))
        .str("call", &call.id)
        .str("tool", &describe::line(gateway, &format!("{}.{}", call.server, call.name)))
        .str("tier", call.tier.as_str())
        .str("user", &caller.subject)
        .maybe_str("tenant", caller.tenant.as_ref())
        .maybe_str("client", caller.client.as_ref())
        .raw("needs", &Array::of(needs))
        .maybe_str("expires", hold.is_open().then(|| timestamp(hold.expires)))
        .maybe_str("reason", ending.map(|ending| &ending.reason))
        .maybe_str("ended_by", ending.and_then(|ending| ending.by.as_ref()));
    let mut omitted = Vec::new();
    let wanted = [Detail::Summary, Detail::Arguments, Detail::Facts];
    for wanted in wanted.into_iter().filter(|detail| webhook.include.contains(detail)) {
        match detail(gateway, hold, wanted) {
            Some(json) if json.len() > MAX_DETAIL_BYTES => omitted.push(wanted.as_str()),
            json => data = data.maybe_raw(wanted.as_str(), json),
        }
    }
    data.maybe_raw("omitted", (!omitted.is_empty()).then(|| Array::of_strings(omitted))).finish()
}

fn detail(gateway: &Handle, hold: &Hold, detail: Detail) -> Option<String> {
    Some(match detail {
        Detail::Summary => quote(&gateway.mask(hold.call.summary.as_ref()?)),
        Detail::Arguments => describe::arguments(gateway, hold)?.masked.root().compact(),
        Detail::Facts => gateway.mask_json(Json::parse(hold.call.facts.as_deref()?).ok()?.root()),
    })
}

fn timestamp(seconds: i64) -> String {
    let time = DateTime::from_timestamp(seconds, 0).unwrap_or_default();
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}
