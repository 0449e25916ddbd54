//! Rewrites a body so that parts of it can become functions of their own.
//!
//! Loops are such parts. So are the pieces of a very long body: the verifier keeps at most 8,192
//! branches in mind, but checks each global function afresh. A piece is written as an `If` whose
//! condition is [`PIECE`]. No part has the program's context, so what needs it is moved ahead.

use std::borrow::Cow;

use sonde_dsl::ir::{self, Block, Buf, Data, Function, Input, Inst, Op, Reg, Shape, Word};

use crate::features::Feature;

pub(super) const PIECE: Word = Word::Imm(u64::from_le_bytes(*b"\0piece\0\xff"));

/// In IR instructions.
const LONGEST_PIECE: usize = 200;
/// A program has at most 256 functions, and a piece with loops takes up to three.
const MOST_FULL_PIECES: usize = 56;

pub(super) fn is_outlined(op: &Op) -> bool {
    op.is_loop()
        || matches!(
            op,
            Op::If {
                condition: PIECE,
                ..
            }
        )
}

fn has_outlined_code(function: &Function) -> bool {
    let mut loops = false;
    ir::walk(&function.code, &mut |inst| loops |= inst.op.is_loop());
    loops || is_long(function)
}

pub(super) fn is_long(function: &Function) -> bool {
    length(&function.code) > 2 * LONGEST_PIECE
}

pub(super) fn length(code: &[Inst]) -> usize {
    let mut length = 0;
    ir::walk(code, &mut |_| length += 1);
    length
}

pub(super) fn prepare(function: &Function) -> Cow<'_, Function> {
    if !has_outlined_code(function) {
        return Cow::Borrowed(function);
    }
    let Function {
        mut regs,
        mut bufs,
        mut code,
    } = function.clone();
    if is_long(function) {
        let most = LONGEST_PIECE.max(length(&code) / MOST_FULL_PIECES);
        split(&mut code, most, false);
    }
    hoist(&mut code, &mut regs, &mut bufs);
    Cow::Owned(Function { regs, bufs, code })
}

/// Cuts each block that is longer than `most` into pieces. Returns the block's length.
fn split(code: &mut Block, most: usize, in_loop: bool) -> usize {
    let nested = |inst: &mut Inst| -> usize {
        let in_loop = in_loop || inst.op.is_loop();
        let blocks = inst.op.blocks_mut().into_iter();
        blocks.map(|block| split(block, most, in_loop)).sum()
    };
    let lengths: Vec<usize> = code.iter_mut().map(|inst| 1 + nested(inst)).collect();
    let total = lengths.iter().sum();
    if total <= most {
        return total;
    }
    let (mut run, mut run_length) = (Block::new(), 0);
    let end_run = |code: &mut Block, run: Block, length: usize| match length > most / 8 {
        true => code.push(outline(run)),
        false => code.extend(run),
    };
    for (inst, length) in std::mem::take(code).into_iter().zip(lengths) {
        // An inner loop costs no call where it is, but several in a piece.
        let stays = length > most || in_loop && loops(std::slice::from_ref(&inst)) > 0;
        if stays || run_length + length > most {
            end_run(
                code,
                std::mem::take(&mut run),
                std::mem::take(&mut run_length),
            );
        }
        if stays {
            code.push(inst);
        } else {
            run.push(inst);
            run_length += length;
        }
    }
    end_run(code, run, run_length);
    total
}

/// Each nest of loops takes functions of its own, so those of a piece are put inside one loop of
/// one round. Without `bpf_loop`, that is a global function already.
fn outline(mut code: Block) -> Inst {
    let site = code[0].site;
    if loops(&code) > 0 {
        code.push(Inst {
            op: Op::Break,
            site,
        });
        let once = Inst {
            op: Op::Loop { body: code },
            site,
        };
        if !Feature::Loop.is_present() {
            return once;
        }
        code = vec![once];
    }
    let op = Op::If {
        condition: PIECE,
        then: code,
        otherwise: Block::new(),
    };
    Inst { op, site }
}

/// The loops that a step function would run.
fn loops(code: &[Inst]) -> usize {
    let mut loops = 0;
    ir::walk(code, &mut |inst| {
        loops += usize::from(matches!(inst.op, Op::Loop { .. } | Op::Range { .. }))
    });
    loops
}

fn needs_context(input: Input) -> bool {
    use Input::*;
    matches!(
        input,
        PointIndex
            | Context { .. }
            | ContextAddress
            | Register(_)
            | SyscallArgument(_)
            | SyscallNumber
            | SyscallResult
            | FunctionAddress
            | AddressSpace
    )
}

/// Moves what needs the context to just before the outermost outlined part that it is in. None of
/// it changes while a probe runs.
fn hoist(code: &mut Block, regs: &mut u32, bufs: &mut Vec<Shape>) {
    for mut inst in std::mem::take(code) {
        let outlined = is_outlined(&inst.op);
        let first_hoisted = code.len();
        for block in inst.op.blocks_mut() {
            if !outlined {
                hoist(block, regs, bufs);
                continue;
            }
            ir::walk_mut(block, &mut |inst| {
                let mut hoisted = code[first_hoisted..].iter().map(|inst| &inst.op);
                if let Some((ahead, instead)) = separate(&inst.op, &mut hoisted, regs, bufs) {
                    code.extend(ahead.map(|op| Inst {
                        op,
                        site: inst.site,
                    }));
                    inst.op = instead;
                }
            });
        }
        code.push(inst);
    }
}

/// If `op` needs the context: what computes its result ahead, unless one of `hoisted` does, and what
/// stands in its place.
fn separate<'a>(
    op: &Op,
    hoisted: &mut impl Iterator<Item = &'a Op>,
    regs: &mut u32,
    bufs: &mut Vec<Shape>,
) -> Option<(Option<Op>, Op)> {
    let mut new_reg = || Reg(std::mem::replace(regs, *regs + 1));
    let copy = |dst, src: Reg| Op::Copy {
        dst,
        src: src.into(),
    };
    Some(match *op {
        Op::Input { dst, input } if needs_context(input) => {
            let known = hoisted.find_map(|op| match *op {
                Op::Input { dst, input: other } if other == input => Some(dst),
                _ => None,
            });
            let ahead = known.unwrap_or_else(new_reg);
            (
                known.is_none().then_some(Op::Input { dst: ahead, input }),
                copy(dst, ahead),
            )
        }
        Op::SocketCookie { dst, socket } => {
            let ahead = new_reg();
            (
                Some(Op::SocketCookie { dst: ahead, socket }),
                copy(dst, ahead),
            )
        }
        Op::Stack { dst } => {
            let shape = bufs[dst.index()];
            let known = hoisted.find_map(|op| match *op {
                Op::Stack { dst } if bufs[dst.index()] == shape => Some(dst),
                _ => None,
            });
            let ahead = known.unwrap_or_else(|| {
                bufs.push(shape);
                Buf(bufs.len() as u32 - 1)
            });
            let instead = Op::Assign {
                dst,
                src: Data::Buf(ahead),
            };
            (known.is_none().then_some(Op::Stack { dst: ahead }), instead)
        }
        _ => return None,
    })
}
