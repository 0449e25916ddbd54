//! Stacks, one frame to a line, in each of the modes that a script can ask for.

use sonde_dsl::types::{Stack, StackMode};

use super::escape::hex_byte;
use super::number;
use super::value::{Notation, Values};
use crate::names::{Detail, Frame, Language};

impl Values<'_> {
    pub(super) fn stack(
        &mut self,
        out: &mut Vec<u8>,
        stack: Stack,
        leaf: &[u8],
        notation: Notation,
    ) {
        let detail = match stack.mode {
            StackMode::Raw => Detail::Address,
            StackMode::BuildId => Detail::BuildId,
            _ if self.program.config.show_debug_info => Detail::Source,
            _ => Detail::Function,
        };
        let indent: &[u8] = match stack.mode {
            StackMode::Bpftrace if notation != Notation::Key => b"        ",
            StackMode::Perf => b"\t",
            _ => b"",
        };
        out.push(b'\n');
        let mut line = |frame: &Frame<'_>| {
            out.extend(indent);
            match stack.mode {
                StackMode::Bpftrace => with_source(out, frame, notation),
                StackMode::Perf => as_perf(out, frame, stack.user, notation),
                _ if frame.language == Language::Managed => with_source(out, frame, notation),
                StackMode::Raw => number::hex(out, frame.address),
                StackMode::BuildId => by_build_id(out, frame),
            }
            out.push(b'\n');
        };
        let symbols = self.names.symbols();
        if let Some(mark) = symbols.stack(stack.user, leaf, detail, &mut line).mark() {
            out.extend(indent);
            out.extend(mark.as_bytes());
            out.push(b'\n');
        }
    }
}

fn function(out: &mut Vec<u8>, frame: &Frame<'_>, notation: Notation) {
    let Some(name) = frame.function else {
        return number::address(out, frame.address);
    };
    notation.traced_text(out, name.as_bytes());
    if !frame.inlined && frame.language != Language::Managed {
        out.push(b'+');
        number::decimal(out, frame.offset.into());
    }
}

fn with_source(out: &mut Vec<u8>, frame: &Frame<'_>, notation: Notation) {
    if frame.inlined {
        out.extend(b"[inlined] ");
    }
    function(out, frame, notation);
    if let Some((file, line)) = frame.source {
        out.push(b'@');
        notation.traced_text(out, file.as_bytes());
        if line > 0 || frame.language != Language::Managed {
            out.push(b':');
            number::decimal(out, line.into());
        }
    }
}

fn as_perf(out: &mut Vec<u8>, frame: &Frame<'_>, user: bool, notation: Notation) {
    number::hex(out, frame.address);
    out.push(b' ');
    function(out, frame, notation);
    if user {
        let module = if frame.inlined {
            Some("inlined")
        } else {
            frame.module
        };
        out.extend(b" (");
        notation.traced_text(out, module.unwrap_or("[unknown]").as_bytes());
        if let Some((_, line @ 1..)) = frame
            .source
            .filter(|_| frame.language == Language::Managed && !frame.inlined)
        {
            out.push(b':');
            number::decimal(out, line.into());
        }
        out.push(b')');
    }
}

fn by_build_id(out: &mut Vec<u8>, frame: &Frame<'_>) {
    let Some((id, offset)) = frame.build_id else {
        return number::hex(out, frame.address);
    };
    id.iter().for_each(|&byte| hex_byte(out, byte));
    out.extend(b" 0x");
    number::hex(out, offset);
}
