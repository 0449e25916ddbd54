//! An object's instructions as text, in the notation of the verifier's log.

use std::fmt::{self, Write};

use super::opcode::{self, REGISTER};
use super::{FunctionRef, Insn, Object, Reference};

const OPERATORS: [&str; 13] = [
    "+", "-", "*", "/", "|", "&", "<<", ">>", "", "%", "^", "", "s>>",
];
const COMPARISONS: [&str; 14] = [
    "", "==", ">", ">=", "&", "!=", "s>", "s>=", "", "", "<", "<=", "s<", "s<=",
];

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, map) in self.maps.iter().enumerate() {
            let (name, kind, key, value) = (&map.name, map.kind, map.key_size, map.value_size);
            writeln!(
                f,
                "map {index} {name}: type {kind}, key {key}, value {value}, entries {}",
                map.entries
            )?;
        }
        for (index, function) in (0..).zip(&self.functions) {
            let (name, stack) = (self.symbol(FunctionRef(index)), function.stack_bytes);
            writeln!(
                f,
                "\n{name}: {:?}, {stack} bytes of stack",
                function.linkage
            )?;
            let (mut references, mut shown) = (function.references.iter().peekable(), None);
            for (at, insn) in (0..)
                .zip(&function.insns)
                .filter(|(_, insn)| insn.code != 0)
            {
                let line = function.site_at(at).and_then(|site| self.lines.of(site));
                if let Some(line) = line.filter(|line| shown.replace(line.text) != Some(line.text))
                {
                    writeln!(f, "; {}", line.text.trim().replace(char::is_control, " "))?;
                }
                write!(f, "{at:6}: ")?;
                match references.next_if(|(from, _)| *from == at) {
                    Some(&(_, reference)) => self.write_reference(f, insn.dst, reference),
                    None => write_insn(f, at, &function.insns[at as usize..]),
                }?;
                f.write_char('\n')?;
            }
        }
        Ok(())
    }
}

impl Object {
    fn write_reference(&self, f: &mut impl Write, dst: u8, reference: Reference) -> fmt::Result {
        let name = |map: super::MapRef| &self.maps[map.0 as usize].name;
        match reference {
            Reference::Map(map) => write!(f, "r{dst} = map {}", name(map)),
            Reference::Value(map, offset) => write!(f, "r{dst} = &{}[{offset}]", name(map)),
            Reference::Call(function) => write!(f, "call {}", self.symbol(function)),
            Reference::Callback(function) => write!(f, "r{dst} = &{}", self.symbol(function)),
            Reference::Kernel(kfunc) => write!(f, "call {}", kfunc.name),
        }
    }
}

/// Writes the first of `insns`, which is number `at`.
fn write_insn(f: &mut impl Write, at: u32, insns: &[Insn]) -> fmt::Result {
    let Insn {
        code,
        dst,
        src,
        offset,
        immediate,
    } = insns[0];
    let operand = if code & REGISTER != 0 {
        format!("r{src}")
    } else {
        immediate.to_string()
    };
    let bits = [32, 16, 8, 64][usize::from(code >> 3 & 3)];
    let memory = |base| format!("*(u{bits} *)(r{base} {offset:+})");
    let (operation, target) = (
        usize::from(code >> 4),
        i64::from(at) + 1 + i64::from(offset),
    );
    match (code, code & 7) {
        (opcode::LOAD_WIDE, _) => {
            write!(
                f,
                "r{dst} = {:#x}",
                u64::from(insns[1].immediate as u32) << 32 | u64::from(immediate as u32)
            )
        }
        (opcode::ATOMIC, _) => write!(f, "atomic {immediate:#x} {}, r{src}", memory(dst)),
        (opcode::CALL, _) => write!(f, "call helper {immediate}"),
        (opcode::EXIT, _) => write!(f, "exit"),
        (opcode::JUMP, _) => write!(f, "goto {target}"),
        (opcode::TO_BIG_ENDIAN, _) => write!(f, "r{dst} = be{immediate} r{dst}"),
        (opcode::TO_LITTLE_ENDIAN, _) => write!(f, "r{dst} = le{immediate} r{dst}"),
        (_, 1) => write!(f, "r{dst} = {}", memory(src)),
        (_, 2) => write!(f, "{} = {immediate}", memory(dst)),
        (_, 3) => write!(f, "{} = r{src}", memory(dst)),
        (_, opcode::JUMP) => write!(
            f,
            "if r{dst} {} {operand} goto {target}",
            COMPARISONS[operation]
        ),
        (_, opcode::ALU32) => write!(f, "w{dst} = w{src}"),
        _ if code & 0xf0 == opcode::NEGATE => write!(f, "r{dst} = -r{dst}"),
        _ => write!(f, "r{dst} {}= {operand}", OPERATORS[operation]),
    }
}
