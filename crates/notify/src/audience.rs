//! Which holds a channel hears of.

use config::Channel;
use policy::APPROVER;
use store::Hold;

pub fn admits_tenant(channel: &Channel, hold: &Hold) -> bool {
    let tenant = hold.call.caller.tenant.as_ref();
    let tenants = channel.settings.tenants.as_ref();
    tenants.is_none_or(|tenants| tenant.is_some_and(|tenant| tenants.contains(tenant)))
}

pub fn is_needed(channel: &Channel, hold: &Hold) -> bool {
    let mut needed = hold.needs.iter().map(|need| need.by.as_deref().unwrap_or(APPROVER));
    let roles = channel.settings.roles.as_ref();
    roles.is_none_or(|roles| needed.any(|role| roles.iter().any(|own| own == role)))
}
