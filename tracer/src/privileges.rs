//! Whether this process may trace at all, asked up front so that the answer names the remedy.

use anyhow::{Result, bail};
use rustix::thread::{CapabilitySet, capabilities};

pub fn check() -> Result<()> {
    let Ok(sets) = capabilities(None) else {
        return Ok(());
    };
    let has = |capability| sets.effective.contains(capability);
    let needed = [
        (CapabilitySet::BPF, "CAP_BPF"),
        (CapabilitySet::PERFMON, "CAP_PERFMON"),
    ];
    // CAP_SYS_ADMIN is what both were split from.
    let missing: Vec<_> = (needed.into_iter())
        .filter(|&(capability, _)| !has(capability) && !has(CapabilitySet::SYS_ADMIN))
        .map(|(_, name)| name)
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    let remedy = if rustix::process::geteuid().is_root() {
        "please give this container or service that privilege."
    } else {
        "please run sonde as the root user."
    };
    let noun = if missing.len() == 1 {
        "capability"
    } else {
        "capabilities"
    };
    bail!("Missing {} {noun}, {remedy}", missing.join(" and "));
}
