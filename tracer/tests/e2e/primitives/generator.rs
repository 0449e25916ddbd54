//! Makes a `test` probe of random IR that returns a digest of all that it computes.

use fastrand::Rng;
use sonde_dsl::ir::*;
use sonde_dsl::probe::{ProbeKind, ProbePoint, Target};
use sonde_dsl::source::{Source, Sources, Span};
use sonde_dsl::types::Int;

/// Every result is folded into this register, which the probe returns.
const DIGEST: Reg = Reg(0);
const SIZES: [u32; 14] = [1, 3, 7, 8, 15, 16, 24, 63, 64, 65, 100, 200, 1023, 5000];
const EDGES: [i64; 10] = [0, 1, -1, 2, 7, 64, 1 << 31, 1 << 32, i64::MIN, i64::MAX];

struct Generator {
    rng: Rng,
    /// Registers up to this are assigned at the start.
    variables: u32,
    function: Function,
    constants: Vec<Box<[u8]>>,
    loops: bool,
}

fn inst(op: Op) -> Inst {
    Inst {
        op,
        site: SiteId(0),
    }
}

impl Generator {
    fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        among[self.rng.usize(..among.len())]
    }

    fn fresh(&mut self) -> Reg {
        self.function.regs += 1;
        Reg(self.function.regs - 1)
    }

    fn variable(&mut self) -> Reg {
        Reg(self.rng.u32(1..self.variables))
    }

    fn word(&mut self) -> Word {
        match self.rng.u8(..8) {
            0 => Word::Imm(self.pick(&EDGES) as u64),
            1 => Word::Imm(self.rng.u64(..) >> self.rng.u32(..64)),
            2 => DIGEST.into(),
            _ => self.variable().into(),
        }
    }

    fn binary(&mut self, code: &mut Block, op: BinaryOp, left: Word, right: Word) -> Word {
        let dst = self.fresh();
        code.push(inst(Op::Binary {
            dst,
            op,
            left,
            right,
        }));
        dst.into()
    }

    /// A plausible offset or length.
    fn small(&mut self, code: &mut Block) -> Word {
        let (word, most) = (self.word(), self.pick(&[4, 20, 80, 300]));
        match self.rng.u8(..8) {
            0 => word,
            1..4 => Word::Imm(self.rng.u64(..most)),
            _ => self.binary(
                code,
                BinaryOp::Rem { signed: false },
                DIGEST.into(),
                Word::Imm(most),
            ),
        }
    }

    fn int(&mut self) -> Int {
        Int::new(self.pick(&[1, 2, 4, 8]), self.rng.bool())
    }

    fn buf(&mut self) -> (Buf, Shape) {
        let index = self.rng.usize(..self.function.bufs.len());
        (Buf(index as u32), self.function.bufs[index])
    }

    /// A source that is not `dst`, and its capacity.
    fn data(&mut self, dst: Option<Buf>) -> (Data, u32) {
        match self.buf() {
            (buf, Shape::Text(size) | Shape::Bytes(size) | Shape::Block(size))
                if Some(buf) != dst && self.rng.u8(..3) > 0 =>
            {
                (Data::Buf(buf), size)
            }
            _ => {
                let index = self.rng.usize(..self.constants.len());
                (
                    Data::Const(ConstId(index as u32)),
                    self.constants[index].len() as u32,
                )
            }
        }
    }

    fn observe(&mut self, code: &mut Block, op: impl FnOnce(Reg) -> Op) {
        let result = self.fresh();
        code.push(inst(op(result)));
        let mixed = self.binary(code, BinaryOp::Xor, DIGEST.into(), result.into());
        let left = self.binary(code, BinaryOp::Mul, mixed, Word::Imm(0x9e37_79b9_7f4a_7c15));
        let right = self.binary(code, BinaryOp::Shr { signed: false }, left, Word::Imm(32));
        code.push(inst(Op::Binary {
            dst: DIGEST,
            op: BinaryOp::Add,
            left,
            right,
        }));
    }

    fn arithmetic(&mut self, dst: Reg) -> Op {
        use BinaryOp::*;
        let (signed, left, right) = (self.rng.bool(), self.word(), self.word());
        let (div, rem) = (Div { signed }, Rem { signed });
        let op = self.pick(&[
            Add,
            Sub,
            Mul,
            div,
            rem,
            And,
            Or,
            Xor,
            Shl,
            Shr { signed },
            Eq,
            Ne,
            Lt { signed },
            Le { signed },
        ]);
        match self.rng.u8(..10) {
            0 => Op::Unary {
                dst,
                op: UnaryOp::Wrap(self.int()),
                src: left,
            },
            1 => Op::Unary {
                dst,
                op: UnaryOp::SwapBytes(self.pick(&[2, 4, 8])),
                src: left,
            },
            2 => Op::Lookup {
                dst,
                table: TableId(0),
                index: left,
            },
            3 => Op::Copy { dst, src: left },
            _ => Op::Binary {
                dst,
                op,
                left,
                right,
            },
        }
    }

    fn change_buffer(&mut self, code: &mut Block) {
        let (dst, shape) = self.buf();
        let ((src, size), length, int) = (self.data(Some(dst)), self.small(code), self.int());
        let op = match (self.rng.u8(..7), shape) {
            (0, _) => Op::Slice {
                dst,
                src,
                offset: self.pick(&[0, 0, 1, 8, 13]),
                length,
            },
            (1, _) => {
                let count = self.constants.len() as u32;
                let index = self.binary(
                    code,
                    BinaryOp::Rem { signed: false },
                    DIGEST.into(),
                    Word::Imm(count.into()),
                );
                Op::Resolve {
                    dst,
                    index,
                    among: (0..count).map(ConstId).collect(),
                }
            }
            (2 | 3, Shape::Text(_)) => Op::Append { dst, src },
            (2, Shape::Block(room)) if size <= room => Op::Embed {
                dst,
                offset: self.rng.u32(..=room - size),
                src,
            },
            (3, Shape::Block(room @ 8..)) => Op::Put {
                dst,
                offset: self.rng.u32(..=room - 8),
                int,
                src: self.word(),
            },
            _ => Op::Assign { dst, src },
        };
        code.push(inst(op));
        self.look_at(code, Data::Buf(dst));
    }

    fn look_at(&mut self, code: &mut Block, src: Data) {
        let (offset, int, (other, _)) = (self.small(code), self.int(), self.data(None));
        let (choice, limit) = (self.rng.u8(..6), self.rng.bool().then_some(offset));
        let is_text = |data| match data {
            Data::Buf(buf) => matches!(self.function.bufs[buf.index()], Shape::Text(_)),
            Data::Const(id) => !self.constants[id.index()].contains(&0),
        };
        let searchable = is_text(src) && is_text(other);
        self.observe(code, |dst| match choice {
            0 => Op::Length { dst, src },
            1 | 2 => Op::Equal {
                dst,
                left: src,
                right: other,
                limit,
            },
            3 if searchable => Op::Find {
                dst,
                haystack: src,
                needle: other,
            },
            _ => Op::Get {
                dst,
                src,
                offset,
                int,
            },
        });
    }

    fn block(&mut self, statements: u32, depth: u32, in_loop: bool) -> Block {
        let mut code = Block::new();
        for _ in 0..statements {
            let inner = self.rng.u32(..5);
            match self.rng.u8(..16) {
                0..3 => self.change_buffer(&mut code),
                3 => {
                    let (src, _) = self.data(None);
                    self.look_at(&mut code, src);
                }
                4 | 5 if depth < 4 => {
                    let condition = self.fresh();
                    code.push(inst(self.arithmetic(condition)));
                    let [mut then, otherwise] =
                        [inner, inner / 2].map(|n| self.block(n, depth + 1, in_loop));
                    match self.rng.u8(..24) {
                        0 => then.push(inst(Op::Return(DIGEST.into()))),
                        1..5 if in_loop => then.push(inst(Op::Break)),
                        5..9 if in_loop => then.push(inst(Op::Continue)),
                        _ => {}
                    }
                    code.push(inst(Op::If {
                        condition: condition.into(),
                        then,
                        otherwise,
                    }));
                }
                6 if self.loops && depth < 4 => {
                    let end = self.binary(&mut code, BinaryOp::And, DIGEST.into(), Word::Imm(3));
                    let (counter, body) = (self.variable(), self.block(inner + 1, depth + 1, true));
                    code.push(inst(Op::Range {
                        counter,
                        start: Word::Imm(-1i64 as u64),
                        end,
                        body,
                    }));
                }
                7..10 => {
                    let src = self.word();
                    self.observe(&mut code, |dst| Op::Copy { dst, src });
                }
                _ => {
                    let dst = self.variable();
                    code.push(inst(self.arithmetic(dst)));
                }
            }
        }
        code
    }
}

pub fn random_program(seed: u64, statements: u32) -> (Program, Sources) {
    let mut rng = Rng::with_seed(seed);
    let mut constants = vec![Box::default()];
    for _ in 0..6 {
        let (length, zeros) = (
            rng.choice([1, 2, 5, 8, 15, 16, 40, 64, 70, 150, 2100])
                .unwrap(),
            rng.u8(..4) == 0,
        );
        let byte = |_| {
            if rng.u8(..12) > 0 {
                b'a'
            } else if zeros {
                0
            } else {
                0xe9
            }
        };
        constants.push((0..length).map(byte).collect());
    }
    let shapes = [Shape::Text, Shape::Text, Shape::Bytes, Shape::Block];
    let bufs = (0..rng.u32(1..6))
        .map(|_| rng.choice(shapes).unwrap()(rng.choice(SIZES).unwrap()))
        .collect();
    let (variables, loops) = (rng.choice([3, 8, 20, 70]).unwrap(), rng.bool());
    let function = Function {
        regs: variables,
        bufs,
        code: Block::new(),
    };
    let mut generator = Generator {
        rng,
        variables,
        function,
        constants,
        loops,
    };

    let mut code = Block::new();
    for dst in (0..variables).map(Reg) {
        // The verifier knows a constant, but not what comes from a table.
        let (zero, value) = (
            generator.fresh(),
            Word::Imm(generator.rng.u64(..) >> generator.rng.u32(..64)),
        );
        code.push(inst(Op::Input {
            dst: zero,
            input: Input::Cpu,
        }));
        code.push(inst(Op::Lookup {
            dst: zero,
            table: TableId(1),
            index: zero.into(),
        }));
        let left = if generator.rng.bool() {
            zero.into()
        } else {
            Word::Imm(0)
        };
        code.push(inst(Op::Binary {
            dst,
            op: BinaryOp::Add,
            left,
            right: value,
        }));
    }
    for dst in (0..generator.function.bufs.len() as u32).map(Buf) {
        let src = Data::Const(ConstId(generator.rng.u32(..7)));
        code.push(inst(Op::Assign { dst, src }));
    }
    code.extend(generator.block(statements, 0, false));
    for src in (1..variables).map(Reg) {
        generator.observe(&mut code, |dst| Op::Copy {
            dst,
            src: src.into(),
        });
    }
    code.push(inst(Op::Return(DIGEST.into())));

    let mut sources = Sources::default();
    let span = Span::new(sources.add(Source::new("random", "random")), 0, 6);
    let point = ProbePoint {
        kind: ProbeKind::Test,
        name: "test:random".into(),
        function: None,
        target: Target::None,
    };
    let program = Program {
        probes: vec![Probe {
            points: vec![point],
            body: Function {
                code,
                ..generator.function
            },
            site: SiteId(0),
            purpose: sonde_dsl::ir::Purpose::Script,
        }],
        constants: generator.constants,
        tables: vec![[3, 1 << 40, 5].into(), [0, 0].into()],
        sites: vec![Site {
            span,
            expanded_from: None,
        }],
        ..Program::default()
    };
    (program, sources)
}
