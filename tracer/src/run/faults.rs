//! Tells the user what was lost or made up: once when it first happens, and in total at the end.

use std::collections::HashSet;

use sonde_dsl::diagnostic::{Diagnostic, Severity};
use sonde_dsl::engine::Fault;
use sonde_dsl::ir::{Cause, SiteId};
use sonde_report::script::Problem;

use super::session::Session;

/// What the user has heard so far.
#[derive(Default)]
pub struct Reported {
    first_occurrences: HashSet<(SiteId, Cause)>,
    lost_events: u64,
}

struct Wording {
    /// For the first occurrence. Where bpftrace has a message, this is it.
    first: &'static str,
    /// The helper, result and error text that bpftrace would name.
    helper: Option<(&'static str, i32, &'static str)>,
    /// What the total counts.
    total: &'static str,
}

fn wording(cause: Cause) -> Wording {
    let (first, helper, total) = match cause {
        Cause::EventDropped => (
            "The event buffer was full.",
            None,
            "Events lost to a full buffer",
        ),
        Cause::MapFull => (
            "Map full; can't update element. Try increasing max_map_keys config or manually \
             setting the max entries in a map declaration e.g. `let @a = hash(5000)`",
            Some(("map_update_elem", -libc::E2BIG, "Argument list too long")),
            "Updates lost to a full map",
        ),
        Cause::MapUpdateFailed => (
            "The kernel refused to update a map element.",
            None,
            "Map updates that the kernel refused",
        ),
        Cause::ReadFailed => (
            "Bad address",
            Some(("probe_read", -libc::EFAULT, "Bad address")),
            "Reads that failed and gave zero or nothing",
        ),
        Cause::StackFailed => (
            "There was no room to send this stack.",
            None,
            "Stacks shown as [lost] because sonde fell behind",
        ),
        Cause::ProbeMissed => (
            "The kernel did not run this probe for an event.",
            None,
            "Events that the kernel did not run this probe for",
        ),
        Cause::ReturnUnseen => (
            "This function ended by jumping through a pointer, so its return was not seen: a probe \
             on that would let an exception kill the program. Probe the function that it jumps to.",
            None,
            "Returns not seen after a jump through a pointer",
        ),
        Cause::NestedTooDeep => (
            "Too many probes were in progress on one CPU, so this one did not run.",
            None,
            "Events skipped because too many probes were in progress",
        ),
        Cause::LoopLimit => (
            "This loop was stopped at the kernel's limit on iterations.",
            None,
            "Loops stopped early",
        ),
        Cause::DivisionByZero => (
            "Divide or modulo by 0 detected. This can lead to unexpected results. 1 is being used \
             as the result.",
            None,
            "Divisions by zero",
        ),
        Cause::IndexOutOfBounds => (
            "Array access out of bounds. This can lead to unexpected results.",
            None,
            "Array accesses out of bounds",
        ),
        Cause::MissingKey => (
            "Can't lookup map element because it does not exist.",
            Some(("map_lookup_elem", 0, "Success")),
            "Reads of a missing key",
        ),
    };
    Wording {
        first,
        helper,
        total,
    }
}

impl Session<'_> {
    /// Some faults are routine in a working script. Without `-k` they get only a total.
    fn is_urgent(&self, cause: Cause) -> bool {
        match cause {
            Cause::EventDropped => false,
            Cause::ReadFailed | Cause::StackFailed | Cause::ProbeMissed => {
                self.settings.compiler.report_missing_keys
            }
            _ => true,
        }
    }

    pub(super) fn report_new_faults(&mut self) {
        for warning in self.engine.take_warnings() {
            self.diagnose(&super::explain(warning, Severity::Warning, self.program));
        }
        let faults = self.engine.faults();
        let dropped = faults
            .iter()
            .filter(|fault| fault.cause == Cause::EventDropped);
        self.report_lost_events(dropped.map(|fault| fault.count).sum());
        for fault in faults {
            if self.is_urgent(fault.cause)
                && self.settings.log.shows(Severity::Warning)
                && (self.reported.first_occurrences).insert((fault.site, fault.cause))
            {
                self.report_first(fault);
            }
        }
    }

    fn report_lost_events(&mut self, total: u64) {
        let count = total.saturating_sub(self.reported.lost_events);
        self.reported.lost_events += count;
        if count > 0 && self.printer.is_json() {
            self.printer.json_count("lost_events", "events", count);
        } else if count > 0 && !self.printer.is_capturing() {
            self.printer.output.flush();
            self.settings.log.write(&format!("Lost {count} events\n"));
        }
    }

    fn report_first(&mut self, fault: Fault) {
        let Wording { first, helper, .. } = wording(fault.cause);
        let spans = self.program.spans(fault.site);
        if self.printer.is_json() {
            return self.printer.json_problem(&Problem {
                kind: if helper.is_some() {
                    "helper_error"
                } else {
                    "runtime_error"
                },
                message: helper.map_or(first, |(.., text)| text).as_bytes(),
                helper: helper.map(|(name, result, _)| (name, result)),
                location: self.sources.locate(spans[0]),
            });
        }
        let detail = helper.map(|(name, result, _)| {
            format!("\nAdditional Info - helper: {name}, retcode: {result}")
        });
        let message = format!("{first}{}", detail.unwrap_or_default());
        self.diagnose(&Diagnostic::new(Severity::Warning, spans, message));
    }

    pub(super) fn report_fault_totals(&mut self) {
        let mut faults = self.engine.faults();
        faults.sort_by_key(|fault| (fault.cause, fault.site));
        for Fault { site, cause, count } in faults {
            let is_told = count == 1 && self.reported.first_occurrences.contains(&(site, cause));
            // The outermost macro call is the text that the user wrote.
            if let Some(&span) = self.program.spans(site).last().filter(|_| !is_told) {
                let (location, what) = (self.sources.locate(span), wording(cause).total);
                self.tell(
                    Severity::Warning,
                    &format!("{location}: WARNING: {what}: {count}\n"),
                );
            }
        }
        if let skipped @ 1.. = self.skipped_commands {
            (self.settings.log).warning(format_args!(
                "Queued system() commands that were not run: {skipped}"
            ));
        }
        if let dropped @ 1.. = self.held.dropped {
            (self.settings.log).warning(format_args!(
                "Events dropped from the oldest speculations, for want of room: {dropped}"
            ));
        }
        if let lost @ 1.. = self.reported.lost_events {
            (self.settings.log).warning(format_args!("Total lost event count: {lost}"));
        }
    }
}
