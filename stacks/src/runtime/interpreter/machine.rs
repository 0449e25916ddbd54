//! Runs a [`Program`] over the memory of another process.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::program::{
    Instruction, LONGEST_PART, MOST_FRAMES, MOST_STAMPED, MOST_STEPS, Op, Part, Program, REGISTERS,
    Register, Step,
};
use crate::unwind::LiveMemory;

pub struct Machine<'a> {
    program: &'a Program,
    memory: &'a LiveMemory<'a>,
    registers: [u64; REGISTERS],
    stamp: u64,
    parts: Vec<Part>,
    steps: u32,
}

/// Why the machine paused.
enum Pause {
    /// At an instruction that is the caller's to carry out.
    At(Instruction),
    Failed,
}

impl<'a> Machine<'a> {
    pub fn new(program: &'a Program, memory: &'a LiveMemory<'a>) -> Self {
        Self {
            program,
            memory,
            registers: [0; REGISTERS],
            stamp: 0,
            parts: Vec::new(),
            steps: 0,
        }
    }

    pub fn register(&mut self, register: Register) -> &mut u64 {
        &mut self.registers[usize::from(register.0)]
    }

    /// Walks the frames, and says whether that is all of them. `visit` also gets the address of each
    /// frame's function.
    pub fn walk(&mut self, mut visit: impl FnMut(&mut Self, Step, u64)) -> bool {
        let (mut next, mut frames) = (0, 0);
        loop {
            let Pause::At(instruction) = self.run(next) else {
                return false;
            };
            let [function, position] = [instruction.a, instruction.b].map(|it| *self.register(it));
            let step = match instruction.op {
                Op::Frame if frames == MOST_FRAMES => return false,
                Op::Frame => {
                    frames += 1;
                    let stamp = std::mem::take(&mut self.stamp);
                    Step::Frame { stamp, position }
                }
                Op::Boundary => Step::Boundary,
                _ => return true,
            };
            visit(self, step, function);
            next = instruction.next;
        }
    }

    /// The description of the function at an address.
    pub fn describe(&mut self, function: u64) -> Option<Vec<Part>> {
        let mut instructions = self.program.0.iter();
        let frame = instructions.find(|instruction| instruction.op == Op::Frame)?;
        *self.register(frame.a) = function;
        let pause = self.run(frame.if_zero);
        let parts = std::mem::take(&mut self.parts);
        matches!(pause, Pause::At(_)).then_some(parts)
    }

    fn run(&mut self, mut next: u16) -> Pause {
        while self.steps < MOST_STEPS {
            self.steps += 1;
            let instruction = self.program.0[usize::from(next)];
            if let Op::Stop | Op::Frame | Op::Boundary | Op::Described = instruction.op {
                return Pause::At(instruction);
            }
            let Some(result) = self.execute(instruction) else {
                break;
            };
            *self.register(instruction.result) = result;
            next = match result {
                0 => instruction.if_zero,
                _ => instruction.next,
            };
        }
        Pause::Failed
    }

    fn execute(&mut self, instruction: Instruction) -> Option<u64> {
        let [a, b] = [instruction.a, instruction.b].map(|register| *self.register(register));
        let [address, right] = [a, b].map(|it| it.wrapping_add_signed(instruction.constant.into()));
        let length = b.wrapping_add(instruction.size.into());
        Some(match instruction.op {
            Op::Add => a.wrapping_add(right),
            Op::Subtract => a.wrapping_sub(right),
            Op::Multiply => a.wrapping_mul(right),
            Op::And => a & right,
            Op::ShiftRight => a.wrapping_shr(right as u32),
            Op::IsBelow => (a < right).into(),
            Op::Load => self.number(address, length)?,
            Op::Peek => self.number(address, length).unwrap_or(0),
            Op::Stamp => {
                let kept = length.min(MOST_STAMPED.into());
                let mut bytes = vec![0; kept as usize];
                let is_read = kept > 0
                    && self
                        .read(address.wrapping_add(length - kept), &mut bytes)
                        .is_some();
                let content = (self.stamp, length, bytes, (!is_read).then_some(address));
                self.stamp = FixedState::default().hash_one(content);
                0
            }
            Op::Copy => {
                let mut bytes = vec![0; length.min(LONGEST_PART.into()) as usize];
                self.read(address, &mut bytes)?;
                self.parts.push(Part {
                    value: address,
                    bytes,
                });
                0
            }
            Op::Stop | Op::Frame | Op::Boundary | Op::Described => return None,
        })
    }

    fn number(&self, address: u64, size: u64) -> Option<u64> {
        let mut word = [0; 8];
        self.read(address, word.get_mut(..size as usize)?)?;
        Some(u64::from_le_bytes(word))
    }

    fn read(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        (self.memory.read(address, bytes) == bytes.len()).then_some(())
    }
}
