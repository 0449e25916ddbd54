//! How to get from a function's registers to its caller's.

use super::arch::{self, RETURN_ADDRESS};

use crate::module::Module;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Address {
    Register(usize, i64),
    /// Relative to [`Rule::frame`].
    Frame(i64),
    /// A DWARF expression.
    Computed(Box<[u8]>),
}

/// Where the caller's value of a register is.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Saved {
    Nowhere,
    At(Address),
    Is(Address),
    InRegister(usize),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Rule {
    /// The caller's stack pointer, unless `saved` has that.
    pub frame: Address,
    /// Other registers keep their values.
    pub saved: Vec<(usize, Saved)>,
    /// The "caller" was interrupted, and made no call.
    pub is_signal: bool,
    /// No table describes the code, so a runtime may know better.
    pub is_guess: bool,
}

impl Rule {
    pub fn new(frame: Address, saved: Vec<(usize, Saved)>) -> Self {
        Self {
            frame,
            saved,
            is_signal: false,
            is_guess: false,
        }
    }

    pub fn into_guess(self) -> Self {
        let is_guess = true;
        Self { is_guess, ..self }
    }

    /// For a caller that had more on its stack when it made the call than belongs to its frame.
    pub fn with_stack_pointer(mut self, saved: Saved) -> Self {
        self.saved.push((arch::STACK_POINTER, saved));
        self
    }

    fn outermost() -> Self {
        Self::new(Address::Frame(0), vec![(RETURN_ADDRESS, Saved::Nowhere)])
    }

    pub fn needs_frame_pointer(&self) -> bool {
        matches!(self.frame, Address::Register(arch::FRAME_POINTER, _))
    }

    pub fn is_outermost(&self) -> bool {
        self.saved
            .iter()
            .any(|saved| matches!(saved, (RETURN_ADDRESS, Saved::Nowhere)))
    }

    /// For the instruction at an address as linked. `None` leaves only the frame pointer to try.
    pub fn find(module: &Module, instruction: u64, is_return: bool) -> Option<Self> {
        let address = instruction.wrapping_add(is_return.into());
        let code_at = |address| module.code_at(address);
        let in_go = Self::in_go(module, instruction);
        let in_tables = in_go
            .is_none()
            .then(|| module.frame_tables().rule(instruction))
            .flatten();
        // Looking at the code for every frame would bring most of a large program into memory.
        if in_tables.as_ref().is_some_and(|rule| !rule.is_signal) {
            return in_tables;
        }
        arch::signal_frame(code_at, address)
            .or(in_go)
            .or(in_tables)
            .or_else(|| {
                (is_started(module) && module.frame_tables().is_start_up(instruction))
                    .then(Self::outermost)
            })
            .or_else(|| {
                let rule = (!is_return).then(|| arch::frame_by_instruction(code_at, address))?;
                rule.map(Self::into_guess)
            })
    }

    fn in_go(module: &Module, instruction: u64) -> Option<Self> {
        let function = module.go()?.find(instruction)?;
        if function.is_outermost() {
            return Some(Self::outermost());
        }
        arch::go_frame(&function, instruction)
    }
}

/// Whether a process can start in the module. Old linkers gave every library an entry point.
fn is_started(module: &Module) -> bool {
    let is_loader = module
        .path
        .file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"ld-"));
    is_loader || module.elf.has_section(".interp") || !module.elf.has_section(".dynamic")
}
