//! Puts the kernel's refusals in words, with the script line and the remedy.

use std::io;

use rustix::io::Errno;
use rustix::thread::{CapabilitySet, capabilities};
use sonde_dsl::engine::EngineError;

use super::Loaded;
use super::calls::{ProgramImage, load_program};
use crate::features;
use crate::object::Linked;

/// Before Linux 6.4 the kernel keeps the start of a log that does not fit, and the end is what
/// tells. Only the pages that are written take memory.
const LOG_BYTES: usize = 256 << 20;

const SEE_THE_LOG: &str = "Run with -v to see its log";

const OLDEST_KERNEL: features::Release = (5, 10);

/// Why a `bpf` system call failed, where the verifier had no part. `task` follows "Cannot".
pub fn failure(task: &str, error: &io::Error) -> EngineError {
    let plain = EngineError::new(format!("Cannot {task}: {error}"));
    match Errno::from_io_error(error) {
        Some(Errno::PERM | Errno::ACCESS) => missing_privileges().unwrap_or_else(|| {
            plain.with_remedy(if features::release() < (5, 11) {
                "This kernel counts BPF memory as locked: raise the limit with 'ulimit -l unlimited'"
            } else {
                "A container's seccomp profile or user namespace, a security module or kernel \
                 lockdown forbids BPF here. Run on the host, or in a privileged container"
            })
        }),
        Some(Errno::NOSYS) => EngineError::new("This kernel has no BPF")
            .with_remedy("Use a kernel with CONFIG_BPF_SYSCALL=y and CONFIG_BPF_EVENTS=y"),
        Some(Errno::MFILE) => plain.with_remedy("Raise the limit on open files with 'ulimit -n'"),
        Some(Errno::NOMEM | Errno::TOOBIG) => {
            plain.with_remedy("Lower the max_map_keys, max_strlen or perf_rb_pages setting")
        }
        _ if features::release() < OLDEST_KERNEL => plain.with_remedy("Use Linux 5.10 or later"),
        _ => plain,
    }
}

fn missing_privileges() -> Option<EngineError> {
    let held = capabilities(None).ok()?.effective;
    let needed = [
        (CapabilitySet::BPF, "CAP_BPF"),
        (CapabilitySet::PERFMON, "CAP_PERFMON"),
    ];
    let missing = needed
        .iter()
        .filter(|(capability, _)| !held.intersects(*capability | CapabilitySet::SYS_ADMIN));
    let missing: Vec<&str> = missing.map(|(_, name)| *name).collect();
    let message = format!(
        "Tracing needs privileges that this process lacks: {}",
        missing.join(" and ")
    );
    (!missing.is_empty())
        .then(|| EngineError::new(message).with_remedy("Run it as root, with sudo"))
}

impl Loaded {
    /// Loads the program again, this time with the verifier's log.
    pub(super) fn explain(
        &self,
        image: &ProgramImage<'_>,
        linked: &Linked,
        error: &io::Error,
    ) -> EngineError {
        if let Some(error) = missing_privileges() {
            return error;
        }
        let mut log = vec![0; LOG_BYTES];
        let _ = load_program(image, &mut log);
        let log = String::from_utf8_lossy(log.split(|&byte| byte == 0).next().unwrap_or_default());
        let (insn, reason) = conclusion(&log);
        let mut refusal = match reason {
            Some(reason) => interpret(reason),
            None if Errno::from_io_error(error) == Some(Errno::TOOBIG) => too_large(),
            None => failure("load a program", error),
        };
        refusal.site = linked.site_at(&self.object, insn.unwrap_or(0));
        if let Some(most) = self.shown_log.filter(|_| !log.is_empty()) {
            let tail = &log[log.ceil_char_boundary(log.len().saturating_sub(most))..];
            refusal.remedy.take_if(|remedy| remedy == SEE_THE_LOG);
            refusal.message += &format!("\nThe verifier's log:\n{tail}");
        }
        refusal
    }
}

/// The last instruction that the verifier looked at, and its last words.
fn conclusion(log: &str) -> (Option<u32>, Option<&str>) {
    // The newest kernels follow those with pages of advice for C programmers.
    let log = log.split("\nVerification failed:").next().unwrap_or(log);
    let number = |line: &str| line.split_once(": (")?.0.parse().ok();
    let is_statistics = |line: &&str| line.starts_with("processed ") || line.is_empty();
    let reason = log.lines().rfind(|line| !is_statistics(line));
    (
        log.lines().rev().find_map(number),
        reason.filter(|line| number(line).is_none()),
    )
}

fn too_large() -> EngineError {
    EngineError::new("This probe is more than the kernel will take")
        .with_remedy("Split it into several probes, or nest fewer loops over maps")
}

fn interpret(reason: &str) -> EngineError {
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| reason.contains(phrase));
    if says(&[
        "too large",
        "too complex",
        "too deep",
        "too many",
        "Too large",
        "16-bit range",
    ]) {
        let mut error = too_large();
        error.message += &format!(" ({reason})");
        error
    } else if says(&[
        "unknown func",
        "invalid func",
        "cannot use helper",
        "calling kernel function",
        "helper call is not allowed",
    ]) {
        let helper = reason
            .split([' ', '#'])
            .rfind(|word| word.starts_with("bpf_"));
        let needed = helper.map_or(format!("a function ({reason})"), str::to_owned);
        EngineError::new(format!(
            "This needs {needed}, which the kernel does not offer to this kind of probe"
        ))
        .with_remedy(
            "It may take a newer kernel, another kernel configuration, or lockdown turned off",
        )
    } else if says(&["GPL"]) {
        EngineError::new(
            "The kernel offers tracing only to programs whose license is compatible with the GPL",
        )
        .with_remedy("Change the license setting")
    } else {
        EngineError::new(format!(
            "The kernel's verifier refused the code for this: {reason}"
        ))
        .with_remedy(SEE_THE_LOG)
    }
}

#[cfg(test)]
mod tests {
    use super::conclusion;

    #[test]
    fn the_reason_is_found_with_or_without_advice_after_it() {
        let walk = "0: R1=ctx()\n0: (b7) r2 = 1\n1: (85) call 58\nunknown func\n";
        let advice = "\nVerification failed: Policy\n\nSuggestion:\n  Try another.\n\n";
        for advice in ["", advice] {
            let log = format!("{walk}{advice}processed 2 insns\n");
            assert_eq!(conclusion(&log), (Some(1), Some("unknown func")));
        }
    }
}
