//! The value that a button carries. It is sealed, so that only a button that the gateway drew
//! answers a hold, and only in its own channel and for the reasons that stood above it.

use gateway::Handle;
use policy::Need;
use store::{Hold, Sealer, StoreError};
use wire::Digest;

pub const APPROVE: &str = "approve";
pub const REJECT: &str = "reject";

pub struct Button {
    pub hold: String,
    needs: String,
}

impl Button {
    pub fn seal(
        gateway: &Handle,
        channel: &str,
        action: &str,
        hold: &Hold,
    ) -> Result<String, StoreError> {
        let plain = format!("{} {}", hold.id, digest(&hold.needs));
        sealer(gateway).seal(format!("{channel} {action}").as_bytes(), plain.as_bytes())
    }

    pub fn open(gateway: &Handle, channel: &str, action: &str, value: &str) -> Option<Self> {
        let plain = sealer(gateway).open(format!("{channel} {action}").as_bytes(), value)?;
        let (hold, needs) = str::from_utf8(&plain).ok()?.split_once(' ')?;
        Some(Self { hold: hold.into(), needs: needs.into() })
    }

    /// The hold's needs, or none if the message showed others.
    pub fn shown(&self, hold: &Hold) -> Vec<Need> {
        if self.needs == digest(&hold.needs) { hold.needs.clone() } else { Vec::new() }
    }
}

fn sealer(gateway: &Handle) -> Sealer {
    gateway.key().sealer("chat buttons")
}

fn digest(needs: &[Need]) -> String {
    Digest::of(serde_json::json!(needs).to_string()).to_string()
}
