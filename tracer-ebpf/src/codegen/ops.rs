//! Compiles each IR instruction, or hands it to the module that does.

use sonde_dsl::engine::EngineError;
use sonde_dsl::ir::{Action, BinaryOp, Block, Inst, Leaf, Op, Reg, Shape, UnaryOp, Word};

use super::prepare::PIECE;
use super::{Emitter, Trigger};
use crate::asm::{Alu, Control, Helper, Label, Operand, Test};
use crate::gate;

impl Emitter<'_> {
    pub(super) fn code(&mut self, mut code: &[Inst], trigger: &dyn Trigger) {
        while let Some(inst) = code.split_off_first() {
            self.set_site(inst.site);
            match (decided_by(&inst.op), code.first().map(|next| &next.op)) {
                // A comparison that only steers the next `If` needs no value.
                (
                    Some(flag),
                    Some(Op::If {
                        condition,
                        then,
                        otherwise,
                    }),
                ) if *condition == flag.into() && self.variables.is_used_once(flag) => {
                    code = &code[1..];
                    let jump_unless = |cx: &mut Self, label| cx.jump_unless(&inst.op, label);
                    self.branches(jump_unless, then, otherwise, trigger);
                }
                _ if inst.op.blocks().is_empty() => {
                    let start = self.mark();
                    self.releasing(|cx| cx.op(&inst.op, trigger));
                    self.hold_since(start);
                }
                _ => self.releasing(|cx| cx.op(&inst.op, trigger)),
            }
        }
    }

    fn op(&mut self, op: &Op, trigger: &dyn Trigger) {
        match *op {
            Op::Copy { dst, src } => self.compute(dst, |cx| cx.word(src)),
            Op::Unary { dst, op, src } => self.compute(dst, |cx| match (op, cx.word(src)) {
                (UnaryOp::Wrap(int), src) => cx.wrap(src, int),
                (UnaryOp::SwapBytes(bytes), src) => cx.swap_bytes(src, bytes),
            }),
            Op::Binary {
                dst,
                op: binary,
                left,
                right,
            } => match Alu::of(binary) {
                Some(alu) => {
                    let (left, right) = (self.word(left), self.word(right));
                    self.compute(dst, |cx| cx.alu(alu, left, right));
                }
                None => self.decide(dst, op),
            },
            Op::Input { dst, input } => self.compute(dst, |cx| {
                trigger.input(cx, input).unwrap_or_else(|| cx.input(input))
            }),
            Op::Lookup { dst, table, index } => self.compute(dst, |cx| cx.look_up(table, index)),

            Op::Load { .. } | Op::Read { .. } | Op::ReadText { .. } => self.read(op),

            Op::Assign { dst, src } => self.assign(self.buffer(dst), self.data(src)),
            Op::Slice {
                dst,
                src,
                offset,
                length,
            } => {
                let length = self.word(length);
                self.slice(self.buffer(dst), self.data(src), offset, Some(length));
            }
            Op::Resolve {
                dst,
                index,
                ref among,
            } => self.resolve(self.buffer(dst), index, among),
            Op::Append { dst, src } => self.append(self.buffer(dst), self.data(src)),
            Op::Embed { dst, offset, src } => self.embed(self.buffer(dst), offset, self.data(src)),
            Op::Put {
                dst,
                offset,
                int,
                src,
            } => {
                let (to, src) = (self.buffer(dst).bytes().plus(offset), self.word(src));
                self.store(to, int, src);
            }
            Op::Get {
                dst,
                src,
                offset,
                int,
            } => self.compute(dst, |cx| cx.get(cx.data(src), offset, int)),
            Op::Length { dst, src } => self.compute(dst, |cx| match cx.data(src) {
                super::Bytes::Buffer(stack) if matches!(stack.shape, Shape::Stack { .. }) => {
                    cx.stacks.frames(cx, stack)
                }
                bytes => cx.length(bytes),
            }),
            Op::Equal { dst, .. } => self.decide(dst, op),
            Op::Find {
                dst,
                haystack,
                needle,
            } => self.compute(dst, |cx| cx.find(cx.data(haystack), cx.data(needle))),
            Op::AddressOf { dst, src } => {
                let bytes = self.buffer(src).bytes();
                self.compute(dst, |cx| cx.untype(bytes));
            }

            Op::Comm { dst, pid } => self.comm(self.buffer(dst), pid),
            Op::Stack { dst } => self.stacks.capture(self, self.buffer(dst)),
            Op::Field { .. } => self.refuse(sonde_dsl::engine::EngineError::new(
                "A dotnet probe cannot run in the kernel",
            )),

            Op::MapGet { .. }
            | Op::MapSet { .. }
            | Op::MapUpdate { .. }
            | Op::Aggregate { .. }
            | Op::MapDelete { .. }
            | Op::MapLength { .. }
            | Op::ForEach { .. } => self.maps.compile(self, op),

            Op::Emit {
                event,
                ref arguments,
            } => {
                let exits = self.program.events[event.index()].action == Action::Exit;
                if exits && self.program.probes.iter().any(gate::applies_to) {
                    gate::close_from_probe(self);
                }
                if !trigger.emit(self, event, arguments) {
                    self.events.compile(self, event, arguments);
                }
            }
            Op::Fault(cause) => self.fault(cause),
            Op::Signal {
                result,
                signal,
                thread_only,
            } => {
                let helper = if thread_only {
                    Helper::SignalThread
                } else {
                    Helper::SignalProcess
                };
                let signal = self.word(signal);
                self.compute(result, |cx| cx.call(helper, (signal,)));
            }
            Op::WriteUser {
                result,
                address,
                src,
                length,
            } => self.compute(result, |cx| cx.write_user(address, cx.data(src), length)),
            Op::Override { value } => {
                let value = self.word(value);
                self.override_return(value);
            }
            Op::DebugPrint {
                format,
                ref arguments,
            } => self.debug_print(&self.program.constants[format.index()], arguments),
            Op::PinnedHas { dst, path, key } => self.compute(dst, |cx| cx.pinned_has(path, key)),
            Op::SocketCookie { dst, socket } => self.compute(dst, |cx| cx.socket_cookie(socket)),

            Op::If {
                condition: PIECE,
                ref then,
                ..
            } => self.piece(then),
            Op::If {
                condition,
                ref then,
                ref otherwise,
            } => {
                let condition = self.word(condition);
                let jump_unless = |cx: &mut Self, label| cx.jump_if(condition.equals(0), label);
                self.branches(jump_unless, then, otherwise, trigger);
            }
            Op::Loop { ref body } => self.long_loop(|cx, labels| cx.loop_body(body, labels)),
            Op::Range {
                counter,
                start,
                end,
                ref body,
            } => self.range(counter, [start, end], body),
            Op::Break | Op::Continue => {
                let labels = self.frame.innermost.expect("the IR breaks only in loops");
                self.jump(if *op == Op::Break {
                    labels.done
                } else {
                    labels.next
                });
            }
            Op::Return(value) => {
                let value = self.word(value);
                self.leave(value);
            }
        }
    }

    fn compute<T: Into<Operand>>(&mut self, dst: Reg, value: impl FnOnce(&mut Self) -> T) {
        let value = value(self);
        self.define(dst, value);
    }

    fn decide(&mut self, dst: Reg, comparison: &Op) {
        let flag = self.var(0);
        self.block(|cx, done| {
            cx.jump_unless(comparison, done);
            cx.set(flag, 1);
        });
        self.define(dst, flag);
    }

    /// `comparison` is one for which [`decided_by`] gives a register.
    fn jump_unless(&mut self, comparison: &Op, label: Label) {
        match *comparison {
            Op::Binary {
                op, left, right, ..
            } => {
                let (left, right) = (self.word(left), self.word(right));
                self.jump_if(!test(op, left, right), label);
            }
            Op::Equal {
                left, right, limit, ..
            } => {
                let limit = limit.map(|limit| self.word(limit));
                let (left, right) = (self.data(left), self.data(right));
                self.releasing(|cx| cx.compare(left, right, limit, label));
            }
            _ => unreachable!("not a comparison"),
        }
    }

    fn branches(
        &mut self,
        jump_unless: impl FnOnce(&mut Self, Label),
        then: &Block,
        otherwise: &Block,
        trigger: &dyn Trigger,
    ) {
        self.block(|cx, done| {
            cx.block(|cx, skip| {
                jump_unless(cx, skip);
                cx.code(then, trigger);
                cx.jump(done);
            });
            cx.code(otherwise, trigger);
        });
    }

    fn range(&mut self, counter: Reg, bounds: [Word; 2], body: &Block) {
        let [next, end] = bounds.map(|bound| {
            let bound = self.word(bound);
            self.cell(bound)
        });
        self.long_loop(|cx, labels| {
            let (current, end) = (cx.load_word(next), cx.load_word(end));
            cx.jump_if(!end.signed_above(current), labels.done);
            cx.define(counter, current);
            let following = cx.add(current, 1);
            cx.store_word(next, following);
            cx.loop_body(body, labels);
        });
    }

    fn debug_print(&mut self, format: &[u8], arguments: &[Leaf]) {
        let mut operands = vec![
            self.object.constant(format).into(),
            (format.len() + 1).into(),
        ];
        for &argument in arguments.iter().take(3) {
            operands.push(match argument {
                Leaf::Word(word) => self.word(word),
                Leaf::Data(data) => self.start_of(self.data(data)).into(),
            });
        }
        self.call(Helper::TracePrint, &operands[..]);
    }

    /// The helper wants the pointer with its type, which only the context gives.
    fn socket_cookie(&mut self, socket: Word) -> Operand {
        let fields = &self.variables.context_fields;
        let Some(&offset) = (if let Word::Reg(reg) = socket {
            fields.get(&reg)
        } else {
            None
        }) else {
            self.refuse(EngineError::new(
                "The socket must be an argument of the probe",
            ));
            return 0.into();
        };
        let field = self.context().at(offset);
        let (socket, cookie) = (self.load_word(field), self.var(0));
        self.when(socket.differs(0), |cx| {
            let found = cx.call(Helper::SocketCookie, (socket,));
            cx.set(cookie, found);
        });
        cookie.into()
    }
}

/// The register that a comparison sets to 0 or 1.
fn decided_by(op: &Op) -> Option<Reg> {
    match *op {
        Op::Binary { dst, op, .. } if Alu::of(op).is_none() => Some(dst),
        Op::Equal { dst, .. } => Some(dst),
        _ => None,
    }
}

fn test(comparison: BinaryOp, left: Operand, right: Operand) -> Test {
    match comparison {
        BinaryOp::Eq => left.equals(right),
        BinaryOp::Lt { signed: false } => left.below(right),
        BinaryOp::Lt { signed: true } => left.signed_below(right),
        BinaryOp::Le { signed: false } => left.at_most(right),
        BinaryOp::Le { signed: true } => left.signed_at_most(right),
        _ => left.differs(right),
    }
}
