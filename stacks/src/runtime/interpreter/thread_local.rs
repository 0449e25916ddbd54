//! Finding a file's thread-local variables from the thread pointer.

use object::elf::PT_TLS;
use object::read::elf::{ProgramHeader, Rela, SectionHeader};

use super::assembler::{Assembler, Label};
use super::program::{Op, Register};
use crate::elf::Elf;
use crate::unwind::arch::THREAD;

#[derive(Debug, Clone, Copy)]
pub struct ThreadLocals {
    /// The bytes that each thread has.
    pub size: u32,
    /// The word that the loader fills in to say where they are, as linked.
    pub slot: u64,
    way: Way,
}

#[derive(Debug, Clone, Copy)]
enum Way {
    /// A program's own lie next to the thread pointer, at this distance.
    Fixed(i32),
    /// The slot has the distance from the thread pointer to this byte of them.
    Distance(u32),
    /// The slot has an index in the thread's vector, whose entries have this size.
    Index(u32),
}

impl ThreadLocals {
    pub fn of(elf: &Elf) -> Option<Self> {
        let object::File::Elf64(file) = elf.object()? else {
            return None;
        };
        let endian = file.endian();
        let header = (file.elf_program_headers().iter()).find(|it| it.p_type(endian) == PT_TLS)?;
        let size = header.p_memsz(endian);
        let found = |slot, way| {
            Some(Self {
                size: size.try_into().ok()?,
                slot,
                way,
            })
        };
        let tables = (file.elf_section_table().iter())
            .filter_map(|section| section.rela(endian, file.data()).ok()?);
        // The linker puts the many relative relocations first.
        let relocations = tables.flat_map(|(relocations, _)| relocations.iter().rev());
        for relocation in relocations.filter(|it| it.r_sym(endian, false) == 0) {
            let (slot, addend) = (
                relocation.r_offset(endian),
                relocation.r_addend(endian) as u32,
            );
            match relocation.r_type(endian, false) {
                kind if kind == THREAD.module_relocation => {
                    return found(slot, Way::Index(if uses_glibc(elf) { 16 } else { 8 }));
                }
                kind if kind == THREAD.offset_relocation => {
                    return found(slot, Way::Distance(addend));
                }
                kind if kind == THREAD.descriptor_relocation => {
                    return found(slot.wrapping_add(8), Way::Distance(addend));
                }
                _ => {}
            }
        }
        let distance = (THREAD.own_variables)(size, header.p_align(endian).max(1))?;
        found(0, Way::Fixed(distance))
    }

    /// Sets `start` to the current thread's. The walk's root must be [`Self::slot`].
    pub fn locate(self, code: &mut Assembler, start: Register, missing: Label) {
        match self.way {
            Way::Fixed(distance) => {
                code.set(start, Register::THREAD + distance as u32);
            }
            Way::Distance(byte) => {
                code.load(start, Register::ROOT.into());
                code.compute(
                    start,
                    start,
                    Op::Add,
                    Register::THREAD + byte.wrapping_neg(),
                );
            }
            Way::Index(entry_size) => {
                let [vector] = code.registers();
                code.load(start, Register::ROOT.into());
                code.compute(start, start, Op::Multiply, entry_size);
                code.load(vector, Register::THREAD + THREAD.vector);
                code.compute(start, start, Op::Add, vector);
                code.load(start, start.into()).if_zero(missing);
            }
        }
    }
}

fn uses_glibc(elf: &Elf) -> bool {
    let names = elf.section(".dynstr");
    names.is_some_and(|names| memchr::memmem::find(&names.bytes, b"GLIBC_").is_some())
}
