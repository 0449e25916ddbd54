//! The registers of one frame, stepped outward, with a note of each word that steered a step.

use gimli::{EndianSlice, Evaluation, EvaluationResult, LittleEndian};

use super::arch::{IN_PT_REGS, REGISTER_COUNT, RETURN_ADDRESS, STACK_POINTER};
use super::generated::Thread;
use super::memory::{Memory, Registers};
use super::rule::{Address, Rule, Saved};
use super::{Source, Witness};

#[derive(Debug, Clone, Copy)]
enum Value {
    Unknown,
    /// It follows from the first stack pointer and the witnesses so far.
    Settled(u64),
    /// As the thread left it, and not yet used.
    Initial(usize, u64),
    /// Saved at this address, and not yet used.
    Spilled(u64),
}

/// Why a step failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stuck {
    /// With more of the thread's memory or registers, it might not have.
    Unavailable,
    BadRule,
}

pub struct Cursor<'a, M: ?Sized> {
    memory: &'a M,
    values: [Value; REGISTER_COUNT],
    pub witnesses: Vec<Witness>,
    /// More than the witnesses decided the outcome.
    pub is_doubtful: bool,
}

impl<'a, M: Memory + ?Sized> Cursor<'a, M> {
    pub fn new(registers: &Registers, memory: &'a M) -> Self {
        let values = std::array::from_fn(|index| match registers.0[index] {
            None => Value::Unknown,
            Some(word) if index == STACK_POINTER || index == RETURN_ADDRESS => Value::Settled(word),
            Some(word) => Value::Initial(index, word),
        });
        Self {
            memory,
            values,
            witnesses: Vec::with_capacity(64),
            is_doubtful: false,
        }
    }

    fn settle(&mut self, value: Value, is_code: bool) -> Result<u64, Stuck> {
        let (source, value) = match value {
            Value::Unknown => return Err(Stuck::Unavailable),
            Value::Settled(word) => return Ok(word),
            Value::Initial(register, word) => (Source::Register(IN_PT_REGS[register]), word),
            Value::Spilled(address) => (
                Source::Memory(address),
                self.memory.word(address).ok_or(Stuck::Unavailable)?,
            ),
        };
        self.witnesses.push(Witness {
            source,
            value,
            is_code,
        });
        Ok(value)
    }

    pub fn register(&mut self, register: usize) -> Result<u64, Stuck> {
        let value = *self.values.get(register).ok_or(Stuck::BadRule)?;
        let word = self.settle(value, register == RETURN_ADDRESS)?;
        self.values[register] = Value::Settled(word);
        Ok(word)
    }

    pub fn lacks(&self, register: usize) -> bool {
        matches!(self.values[register], Value::Unknown)
    }

    /// Gives a register the value that `find` gets from the stack pointer and the memory.
    pub fn recover(&mut self, register: usize, find: impl FnOnce(u64, &M) -> Option<u64>) {
        let sp = self.register(STACK_POINTER).ok();
        if let Some(word) = sp.and_then(|sp| find(sp, self.memory)) {
            self.values[register] = Value::Settled(word);
            self.is_doubtful = true;
        }
    }

    /// Moves to the caller, and returns its instruction pointer.
    pub fn step(&mut self, rule: &Rule) -> Result<u64, Stuck> {
        let frame = self.address(&rule.frame, None)?;
        // Signals and Go cross to other stacks, so a caller need not lie above its callee.
        let callee = self.register(STACK_POINTER)?;
        let moves_return_address = rule
            .saved
            .iter()
            .any(|(register, _)| *register == RETURN_ADDRESS);
        if !moves_return_address || frame % 8 != 0 {
            return Err(Stuck::BadRule);
        }
        let mut caller = self.values;
        caller[STACK_POINTER] = Value::Settled(frame);
        for (register, saved) in &rule.saved {
            caller[*register] = match saved {
                Saved::Nowhere => Value::Unknown,
                Saved::At(address) => Value::Spilled(self.address(address, Some(frame))?),
                Saved::Is(address) => Value::Settled(self.address(address, Some(frame))?),
                Saved::InRegister(other) => *self.values.get(*other).ok_or(Stuck::BadRule)?,
            };
        }
        let from = self.register(RETURN_ADDRESS)?;
        self.values = caller;
        let to = self.register(RETURN_ADDRESS)?;
        if self.register(STACK_POINTER)? == callee && to == from {
            return Err(Stuck::BadRule);
        }
        Ok(to)
    }

    fn address(&mut self, address: &Address, frame: Option<u64>) -> Result<u64, Stuck> {
        match address {
            Address::Register(register, offset) => {
                Ok(self.register(*register)?.wrapping_add_signed(*offset))
            }
            Address::Frame(offset) => Ok(frame.ok_or(Stuck::BadRule)?.wrapping_add_signed(*offset)),
            Address::Computed(code) => self.evaluate(code, frame),
        }
    }

    fn evaluate(&mut self, code: &[u8], frame: Option<u64>) -> Result<u64, Stuck> {
        const MOST_OPERATIONS: u32 = 100;
        let encoding = gimli::Encoding {
            address_size: 8,
            format: gimli::Format::Dwarf32,
            version: 4,
        };
        let mut evaluation = Evaluation::new(EndianSlice::new(code, LittleEndian), encoding);
        evaluation.set_max_iterations(MOST_OPERATIONS);
        if let Some(frame) = frame {
            evaluation.set_initial_value(frame);
        }
        let mut state = evaluation.evaluate();
        loop {
            state = match state.map_err(|_| Stuck::BadRule)? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => evaluation
                    .resume_with_register(gimli::Value::Generic(self.register(register.0.into())?)),
                EvaluationResult::RequiresMemory {
                    address, size: 8, ..
                } => {
                    let word = self.settle(Value::Spilled(address), false)?;
                    evaluation.resume_with_memory(gimli::Value::Generic(word))
                }
                _ => return Err(Stuck::BadRule),
            };
        }
        match evaluation.result().first().map(|piece| &piece.location) {
            Some(gimli::Location::Address { address }) => Ok(*address),
            _ => Err(Stuck::BadRule),
        }
    }
}

impl<M: Memory + ?Sized> Thread for Cursor<'_, M> {
    fn link(&mut self, register: usize) -> Option<u64> {
        self.register(register).ok()
    }

    fn value(&mut self, register: usize) -> Option<u64> {
        self.settle(self.values[register], true).ok()
    }

    fn word(&mut self, address: u64) -> Option<u64> {
        self.settle(Value::Spilled(address), true).ok()
    }

    fn peek(&self, address: u64) -> Option<u64> {
        self.memory.word(address)
    }

    fn doubt(&mut self) {
        self.is_doubtful = true;
    }
}
