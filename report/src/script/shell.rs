//! Commands for `system()`.
//!
//! Text from a traced program is never put in the command. It goes to the shell as an argument,
//! and the command gets a reference to a variable in its place. The shell does not parse what a
//! variable holds, so a wrong guess about the quoting here can split a word but cannot run it.

use std::io::Write;

use sonde_dsl::format::{Format, Piece, Style};
use sonde_dsl::record::Record;
use sonde_dsl::types::Type;

use super::value::{Notation, Values};

/// What to run as `sh -c SCRIPT sh ARGUMENTS...`.
#[derive(Debug, PartialEq, Eq)]
pub struct ShellCommand {
    pub script: Vec<u8>,
    pub arguments: Vec<Vec<u8>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Quoting {
    /// Inside `(...)`, `$(...)`, or nothing.
    Bare,
    Backticks,
    Single,
    Double,
    /// Inside `$((...))`: one entry for each open parenthesis.
    Arithmetic,
}

impl Values<'_> {
    pub fn shell_command(
        &mut self,
        format: &Format,
        types: &[Type],
        mut record: Record,
    ) -> Result<ShellCommand, String> {
        let (mut prologue, mut body, mut arguments) = (Vec::new(), Vec::new(), Vec::new());
        let mut types = types.iter();
        for piece in &format.0 {
            let conversion = match piece {
                Piece::Text(text) => {
                    body.extend(text);
                    continue;
                }
                Piece::Conversion(conversion) => conversion,
            };
            let ty = types.next().unwrap_or(&Type::Void);
            let mut text = Vec::new();
            self.convert(&mut text, conversion, ty, &mut record, Notation::Raw);
            text.retain(|&byte| byte != 0);

            let is_number = ty.as_int().is_some()
                && !matches!(
                    conversion.style,
                    Style::Character | Style::Text | Style::GfpFlags
                );
            if is_number || (matches!(ty, Type::Interned(_)) && !self.is_from_a_probe(&text)) {
                body.extend(text);
                continue;
            }
            let quote = match quoting_after(&body) {
                Quoting::Bare | Quoting::Backticks => ["\"", "\""],
                Quoting::Single => ["'\"", "\"'"],
                Quoting::Double => ["", ""],
                Quoting::Arithmetic if text.iter().all(u8::is_ascii_digit) => ["", ""],
                // Arithmetic does evaluate what a variable holds.
                Quoting::Arithmetic => {
                    return Err("system(): a string inside $((...)) must be a number".into());
                }
            };
            arguments.push(text);
            let ([open, close], number) = (quote, arguments.len());
            let _ = write!(prologue, "sonde_{number}=\"${{{number}}}\"; ");
            let _ = write!(body, "{open}${{sonde_{number}}}{close}");
        }
        if !arguments.is_empty() {
            prologue.extend(b"set --; ");
        }
        let script = [prologue, body].concat();
        Ok(ShellCommand { script, arguments })
    }

    /// Whether interned text may be from `probe` or `func`, and so a traced program's choice.
    fn is_from_a_probe(&self, text: &[u8]) -> bool {
        let text = String::from_utf8_lossy(text);
        let points = self.program.probes.iter().flat_map(|probe| &probe.points);
        let mut names = (points.filter(|point| point.kind.is_in_user_code()))
            .flat_map(|point| point.function.iter().chain([&point.name]));
        !text.trim().is_empty() && names.any(|name| name.contains(text.trim()))
    }
}

/// The quoting in force at the end of the start of a command.
fn quoting_after(mut rest: &[u8]) -> Quoting {
    use Quoting::{Arithmetic, Backticks, Bare, Double, Single};
    let mut open = Vec::new();
    loop {
        let innermost = open.last().copied().unwrap_or(Bare);
        let (length, opens, closes): (usize, &[Quoting], bool) = match (innermost, rest) {
            (_, []) => return innermost,
            (Single, [b'\'', ..]) | (Double, [b'"', ..]) => (1, &[], true),
            (Backticks, [b'`', ..]) | (Bare | Arithmetic, [b')', ..]) => (1, &[], true),
            (Single, _) => (1, &[], false),
            (_, [b'\\', _, ..]) => (2, &[], false),
            (_, [b'$', b'(', b'(', ..]) => (3, &[Arithmetic; 2], false),
            (_, [b'$', b'(', ..]) => (2, &[Bare], false),
            (_, [b'`', ..]) => (1, &[Backticks], false),
            (Arithmetic, [b'(', ..]) => (1, &[Arithmetic], false),
            (Double | Arithmetic, _) => (1, &[], false),
            (_, [b'(', ..]) => (1, &[Bare], false),
            (_, [b'\'', ..]) => (1, &[Single], false),
            (_, [b'"', ..]) => (1, &[Double], false),
            _ => (1, &[], false),
        };
        if closes {
            open.pop();
        }
        open.extend(opens);
        rest = &rest[length..];
    }
}
