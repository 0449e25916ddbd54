//! What follows a call's ` = `.

use crate::Moment::Exit;
use crate::constants::{self, error_name};
use crate::line::{Line, field};
use crate::signature::{Argument, Outcome, Signature, Word};

/// The kernel's own codes for a call that a signal interrupted. Programs never see them.
const RESTARTS: [(u32, &str); 4] = [
    (512, "To be restarted if SA_RESTART is set"),
    (513, "To be restarted"),
    (514, "To be restarted if no handler"),
    (516, "Interrupted by signal"),
];

pub fn is_interruption(error: u32) -> bool {
    error == libc::EINTR as u32 || RESTARTS.iter().any(|(code, _)| *code == error)
}

impl Line<'_> {
    pub fn result(&mut self, signature: &Signature) {
        let Some(result) = self.call.result else {
            return self.push("?");
        };
        if let Some(error) = self.call.error() {
            return self.error(error);
        }
        let form = signature.form(&self.call.arguments);
        match form.outcome {
            Outcome::Word(Word::Descriptor) => self.descriptor(Exit, result as i32, false),
            Outcome::Word(kind) => self.word(kind, result as u64),
            Outcome::Flags(flags) if result != 0 || flags.choice.0 != 0 => {
                self.hex(result as u64);
                self.push(" (flags ");
                self.flags(flags, result as u64);
                self.push(")");
            }
            Outcome::Polled | Outcome::Selected if result == 0 => self.push("0 (Timeout)"),
            Outcome::Polled | Outcome::Selected => {
                self.number(result);
                let mut notes = Vec::new();
                self.note_ready(form, &mut notes);
                if !notes.is_empty() {
                    self.push(" (");
                    self.out.extend(notes.join(&b", "[..]));
                    self.push(")");
                }
            }
            Outcome::Flags(_) | Outcome::Forked | Outcome::Leaves => self.number(result),
        }
    }

    fn error(&mut self, error: u32) {
        let Some(name) = error_name(error) else {
            return write!(self, "-1 (errno {error})");
        };
        if let Some((_, meaning)) = RESTARTS.iter().find(|(code, _)| *code == error) {
            return write!(self, "? {name} ({meaning})");
        }
        let description = std::io::Error::from_raw_os_error(error as i32).to_string();
        write!(
            self,
            "-1 {name} ({})",
            description.split(" (os error").next().unwrap_or_default()
        );
    }

    /// Which descriptors are ready, and how much of the timeout is left.
    fn note_ready(&mut self, form: &Signature, notes: &mut Vec<Vec<u8>>) {
        for (position, argument) in form.plain_arguments() {
            let address = self.call.arguments[usize::from(position)];
            let start = self.out.len();
            let is_noted = match argument {
                _ if address == 0 => false,
                Argument::Array(..) => self.polled(address).is_some(),
                Argument::DescriptorSet => {
                    self.push(["in ", "out ", "except "][usize::from(position - 1)]);
                    self.descriptor_set(Exit, address) == Some(true)
                }
                Argument::Before(timeout) => {
                    self.push("left ");
                    self.structure_at(Exit, timeout, address).is_some()
                }
                _ => false,
            };
            let note = self.out.split_off(start);
            notes.extend(is_noted.then_some(note));
        }
    }

    fn polled(&mut self, address: u64) -> Option<()> {
        let count = (self.call.arguments[1] as u32 as usize).min(self.limit);
        let entries = self.memory.bytes(Exit, address, count * 8)?;
        let ready = entries
            .chunks_exact(8)
            .filter(|entry| field(entry, 6, 2) != 0);
        self.list(ready, self.call.result? as usize, |line, entry| {
            write!(line, "{{fd={}, revents=", field(entry, 0, 4) as i32);
            line.flags(&constants::files::POLL, field(entry, 6, 2));
            line.push("}");
        });
        Some(())
    }
}
