//! What the program gives up just before it starts.

use std::io;
use std::path::Path;
use std::process::Command;

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated,
};
use landlock::{RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules};
use rustix::io::Errno;
use rustix::thread::{CapabilitySet, CapabilitySets};
use rustix::thread::{remove_capability_from_bounding_set, set_capabilities, set_no_new_privs};

use super::layout::{Layout, Node};
use super::{Explain, filter, quotas, sys};
use crate::{Error, Moved, Quotas};

const LANDLOCK: ABI = ABI::V9;

pub(super) fn apply_to(
    command: &mut Command,
    layout: &Layout,
    limits: Quotas,
    spread: usize,
) -> Result<(), Error> {
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let guards_sockets = strict.handle_access(AccessFs::ResolveUnix).is_ok();
    let filters = filter::compile(guards_sockets).or_say("cannot build the system-call filter")?;
    let mut ruleset = Some(ruleset(layout).or_say("cannot build the Landlock rules")?);
    sys::before_exec(command, move || {
        sys::close_others_on_exec()?;
        rustix::process::setsid()?;
        quotas::set_for_program(limits, spread)?;
        drop_capabilities()?;
        set_no_new_privs(true)?;
        ruleset.take().map(RulesetCreated::restrict_self).transpose().map_err(io::Error::other)?;
        filters.iter().try_for_each(|f| seccompiler::apply_filter(f)).map_err(io::Error::other)
    });
    Ok(())
}

/// A second fence behind the mounts. No rule grants `ResolveUnix`, so the only sockets in reach are
/// those that the sandbox made itself.
fn ruleset(layout: &Layout) -> Result<RulesetCreated, RulesetError> {
    let writable = layout.0.iter().filter_map(|(path, node)| {
        matches!(
            node,
            Node::Host { write: true } | Node::Moved(Moved { write: true, .. }) | Node::Scratch
        )
        .then_some(path.as_path())
    });
    let writable = writable.chain(["/dev/null", "/dev/full", "/dev/shm"].map(Path::new));
    Ruleset::default()
        .handle_access(AccessFs::from_all(LANDLOCK))?
        .scope(Scope::from_all(LANDLOCK))?
        .create()?
        .add_rules(path_beneath_rules(["/"], AccessFs::from_read(LANDLOCK)))?
        .add_rules(path_beneath_rules(
            writable,
            AccessFs::from_all(LANDLOCK) & !AccessFs::ResolveUnix,
        ))
}

/// With an empty bounding set, not even root regains them by `exec`.
fn drop_capabilities() -> io::Result<()> {
    for bit in 0..u64::BITS {
        match remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit)) {
            Err(Errno::INVAL) => break,
            other => other?,
        }
    }
    let none = CapabilitySet::empty();
    Ok(set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?)
}
