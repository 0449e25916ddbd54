//! `dumpil`: a method's intermediate language (ECMA-335, partition III).

use anyhow::{Context as _, Result};
use clap::Args;
use serde::Serialize;
use sonde_stacks::assembly::{Metadata, Table};

use super::address;
use super::modules::find_name;
use crate::dac::Sos;
use crate::output::{Output, joined, row};
use crate::record::{Plain, decode_all};
use crate::runtime::Runtime;
use crate::runtime::modules::Module;
use crate::runtime::names::one_line;
use crate::session::Context;

/// The instructions in the order of their codes; `-` is none. After a colon comes the operand: an
/// integer of so many bytes (`1`, `4`, `8`), an index (`b`, `w`), a float (`f`, `d`), a short or
/// long jump (`j`, `J`), a token (`t`), a string (`s`) or a table of jumps (`S`).
const ONE_BYTE: &str = "nop break ldarg.0 ldarg.1 ldarg.2 ldarg.3 ldloc.0 ldloc.1 ldloc.2 ldloc.3 \
    stloc.0 stloc.1 stloc.2 stloc.3 ldarg.s:b ldarga.s:b starg.s:b ldloc.s:b ldloca.s:b stloc.s:b \
    ldnull ldc.i4.m1 ldc.i4.0 ldc.i4.1 ldc.i4.2 ldc.i4.3 ldc.i4.4 ldc.i4.5 ldc.i4.6 ldc.i4.7 \
    ldc.i4.8 ldc.i4.s:1 ldc.i4:4 ldc.i8:8 ldc.r4:f ldc.r8:d - dup pop jmp:t call:t calli:t ret \
    br.s:j brfalse.s:j brtrue.s:j beq.s:j bge.s:j bgt.s:j ble.s:j blt.s:j bne.un.s:j bge.un.s:j \
    bgt.un.s:j ble.un.s:j blt.un.s:j br:J brfalse:J brtrue:J beq:J bge:J bgt:J ble:J blt:J \
    bne.un:J bge.un:J bgt.un:J ble.un:J blt.un:J switch:S ldind.i1 ldind.u1 ldind.i2 ldind.u2 \
    ldind.i4 ldind.u4 ldind.i8 ldind.i ldind.r4 ldind.r8 ldind.ref stind.ref stind.i1 stind.i2 \
    stind.i4 stind.i8 stind.r4 stind.r8 add sub mul div div.un rem rem.un and or xor shl shr \
    shr.un neg not conv.i1 conv.i2 conv.i4 conv.i8 conv.r4 conv.r8 conv.u4 conv.u8 callvirt:t \
    cpobj:t ldobj:t ldstr:s newobj:t castclass:t isinst:t conv.r.un - - unbox:t throw ldfld:t \
    ldflda:t stfld:t ldsfld:t ldsflda:t stsfld:t stobj:t conv.ovf.i1.un conv.ovf.i2.un \
    conv.ovf.i4.un conv.ovf.i8.un conv.ovf.u1.un conv.ovf.u2.un conv.ovf.u4.un conv.ovf.u8.un \
    conv.ovf.i.un conv.ovf.u.un box:t newarr:t ldlen ldelema:t ldelem.i1 ldelem.u1 ldelem.i2 \
    ldelem.u2 ldelem.i4 ldelem.u4 ldelem.i8 ldelem.i ldelem.r4 ldelem.r8 ldelem.ref stelem.i \
    stelem.i1 stelem.i2 stelem.i4 stelem.i8 stelem.r4 stelem.r8 stelem.ref ldelem:t stelem:t \
    unbox.any:t - - - - - - - - - - - - - conv.ovf.i1 conv.ovf.u1 conv.ovf.i2 conv.ovf.u2 \
    conv.ovf.i4 conv.ovf.u4 conv.ovf.i8 conv.ovf.u8 - - - - - - - refanyval:t ckfinite - - \
    mkrefany:t - - - - - - - - - ldtoken:t conv.u2 conv.u1 conv.i conv.ovf.i conv.ovf.u add.ovf \
    add.ovf.un mul.ovf mul.ovf.un sub.ovf sub.ovf.un endfinally leave:J leave.s:j stind.i conv.u";
/// The same for the codes that follow `0xfe`.
const TWO_BYTES: &str = "arglist ceq cgt cgt.un clt clt.un ldftn:t ldvirtftn:t - ldarg:w ldarga:w \
    starg:w ldloc:w ldloca:w stloc:w localloc - endfilter unaligned.:b volatile. tail. initobj:t \
    constrained.:t cpblk initblk no.:b rethrow - sizeof:t refanytype readonly.";

/// Show a method's IL
#[derive(Args)]
pub struct DumpIl {
    /// Its MethodDesc, an address in its code, or its name as name2ee takes it
    method: String,
}

#[derive(Serialize)]
pub(crate) struct Instruction {
    offset: usize,
    name: &'static str,
    operand: String,
}

row!(Instruction, |it, f| {
    writeln!(
        f,
        "IL_{:04x}: {}",
        it.offset,
        format!("{} {}", it.name, it.operand).trim_end()
    )
});

impl DumpIl {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let runtime = context.runtime()?;
        let Ok(address) = address(&self.method) else {
            let mut found = find_name(runtime, &self.method)?.into_iter();
            let method = found.find(|it| Table::of(it.1) == Some(Table::MethodDef));
            let (module, token) = method.context("that is a type, and not a method")?;
            return list(runtime, module, token, output);
        };
        let method = super::types::method(runtime, address)?;
        let module = runtime
            .module(method.data.module)
            .context("its module is not in the dump")?;
        list(runtime, &module, method.data.token, output)
    }
}

fn list(runtime: &Runtime, module: &Module, token: u32, output: &mut Output) -> Result<()> {
    let metadata = runtime
        .metadata(module)
        .context("its module has no metadata here")?;
    let code = body(runtime, module, metadata, token);
    let code = code.context("the method has no IL, or the dump and its files lack it")?;
    output.list(
        "instructions",
        one_line(&metadata.name(token).unwrap_or_default()),
    )?;
    let mut rest = &code[..];
    while !rest.is_empty() {
        let instruction = decode(&mut rest, code.len(), metadata);
        output.row(&instruction.context("the method's IL is damaged")?)?;
    }
    Ok(())
}

fn body(runtime: &Runtime, module: &Module, metadata: &Metadata, token: u32) -> Option<Vec<u8>> {
    const TINY: u8 = 2;
    let rva = metadata
        .cell(Table::MethodDef, token, 0)
        .filter(|&rva| rva != 0)?;
    let header: u64 = runtime
        .dac
        .get(Sos::IlForModule, &[module.address, rva.into()])?;
    let first: u8 = runtime.dump.get(header)?;
    match first & 3 {
        TINY => runtime.dump.bytes(header + 1, u64::from(first >> 2)),
        _ => runtime
            .dump
            .bytes(header + 12, runtime.dump.get::<u32>(header + 4)?.into()),
    }
}

fn take<T: Plain>(rest: &mut &[u8]) -> Option<T> {
    rest.split_off(..size_of::<T>()).map(T::decode)
}

/// Takes an instruction from the front of what is left of `length` bytes.
pub(crate) fn decode(rest: &mut &[u8], length: usize, metadata: &Metadata) -> Option<Instruction> {
    let offset = length - rest.len();
    let (table, code) = match take(rest)? {
        0xfe_u8 => (TWO_BYTES, take(rest)?),
        code => (ONE_BYTE, code),
    };
    let entry = table.split(' ').nth(code.into()).filter(|&it| it != "-")?;
    let (name, kind) = entry.split_once(':').unwrap_or((entry, ""));
    let label = |step: i32, rest: &[u8]| {
        format!("IL_{:04x}", (length - rest.len()) as i64 + i64::from(step))
    };
    let operand = match kind {
        "1" => take::<i8>(rest)?.to_string(),
        "4" => take::<i32>(rest)?.to_string(),
        "8" => take::<i64>(rest)?.to_string(),
        "b" => take::<u8>(rest)?.to_string(),
        "w" => take::<u16>(rest)?.to_string(),
        "f" => take::<f32>(rest)?.to_string(),
        "d" => take::<f64>(rest)?.to_string(),
        "j" => label(take::<i8>(rest)?.into(), rest),
        "J" => label(take(rest)?, rest),
        "s" => format!("{:?}", metadata.literal(take(rest)?).unwrap_or_default()),
        "t" => {
            let token = take(rest)?;
            one_line(
                &metadata
                    .name(token)
                    .unwrap_or_else(|| format!("{token:08x}")),
            )
        }
        "S" => {
            let count = take::<u32>(rest)? as usize;
            let steps = decode_all(rest.split_off(..count * 4)?);
            format!("({})", joined(steps.map(|step| label(step, rest)), ", "))
        }
        _ => String::new(),
    };
    Some(Instruction {
        offset,
        name,
        operand,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A slip in a table would move every code after it.
    #[test]
    fn codes_after_each_gap_are_where_the_standard_has_them() {
        let codes: [(&[u8], &str); 11] = [
            (&[0x25], "dup"),
            (&[0x2b, 0xfe], "br.s IL_0000"),
            (&[0x45, 1, 0, 0, 0, 1, 0, 0, 0], "switch (IL_000a)"),
            (&[0x7a], "throw"),
            (&[0xb3], "conv.ovf.i1"),
            (&[0xc3], "ckfinite"),
            (&[0xc6, 1, 0, 0, 2], "mkrefany 02000001"),
            (&[0xd1], "conv.u2"),
            (&[0xe0], "conv.u"),
            (&[0xfe, 0x0c, 1, 1], "ldloc 257"),
            (&[0xfe, 0x1e], "readonly."),
        ];
        for (mut code, text) in codes {
            let length = code.len();
            let instruction = decode(&mut code, length, &Metadata::default()).unwrap();
            assert_eq!(instruction.to_string(), format!("IL_0000: {text}\n"));
        }
    }
}
