//! A module's ELF symbols, by address. Names stay in the mapped files.

use object::{Object, ObjectSymbol, RelocationTarget, SymbolKind};

use crate::elf::Elf;
use crate::module::Module;
use crate::unwind::arch;

#[derive(Debug, Clone, Copy)]
struct Entry {
    address: u64,
    /// 0 where the assembler was not told. Such a symbol reaches to the next.
    size: u32,
    /// The offset of the name in its file.
    name: u32,
    file: u8,
    /// Among aliases, the lowest is shown.
    rank: u16,
}

#[derive(Debug, Default)]
pub struct SymbolTable {
    files: Vec<Elf>,
    entries: Vec<Entry>,
}

impl SymbolTable {
    /// `files` are a module and its debug files.
    pub fn new(files: Vec<Elf>) -> Self {
        let mut entries = Vec::new();
        for (index, file) in files.iter().enumerate() {
            if let Some(object) = file.object() {
                let symbols = object.symbols().chain(object.dynamic_symbols());
                let entry = |(name, symbol)| entry(file, index as u8, name, &symbol);
                entries.extend(file.named(symbols).filter_map(entry));
            }
        }
        entries
            .sort_unstable_by_key(|entry| (entry.address, entry.size == 0, entry.rank, entry.name));
        entries.dedup_by_key(|entry| entry.address);
        // A label inside a function must not hide it.
        entries.dedup_by(|label, outer| {
            label.size == 0 && label.address - outer.address < outer.size.into()
        });
        entries.shrink_to_fit();
        Self { files, entries }
    }

    /// The name and the start of the symbol that holds an address as linked.
    pub fn find(&self, address: u64) -> Option<(&[u8], u64)> {
        /// How far a symbol with no size is believed to reach.
        const UNSIZED_REACH: u32 = 4096;
        let after = self
            .entries
            .partition_point(|entry| entry.address <= address);
        let entry = self.entries[..after].last()?;
        let size = if entry.size == 0 {
            UNSIZED_REACH
        } else {
            entry.size
        };
        let name = self.files[usize::from(entry.file)]
            .bytes()
            .text_at(entry.name as usize)?;
        let unversioned = name.split(|&byte| byte == b'@').next()?;
        (address - entry.address < size.into()).then_some((unversioned, entry.address))
    }

    pub fn memory(&self) -> usize {
        size_of_val(self.entries.as_slice())
    }
}

fn entry(file: &Elf, index: u8, name: &[u8], symbol: &object::Symbol<'_, '_>) -> Option<Entry> {
    let sized_data = symbol.kind() == SymbolKind::Data && symbol.size() > 0;
    if !(sized_data || symbol.kind() == SymbolKind::Text) || symbol.section_index().is_none() {
        return None;
    }
    name.first()?;
    // Of `malloc`, `__libc_malloc` and `__GI___libc_malloc`, the programmer called the first.
    let underscores = name
        .iter()
        .take(3)
        .take_while(|&&byte| byte == b'_')
        .count();
    let rank = usize::from(symbol.is_local()) << 12 | underscores << 10 | name.len().min(1023);
    Some(Entry {
        address: symbol.address(),
        size: symbol.size().try_into().ok()?,
        name: (name.as_ptr() as usize)
            .checked_sub(file.bytes().as_ptr() as usize)?
            .try_into()
            .ok()?,
        file: index,
        rank: rank as u16,
    })
}

/// If an address is in the PLT: the function that its stub leads to, and where the stub starts.
pub fn find_stub(module: &Module, address: u64) -> Option<(Option<&[u8]>, u64)> {
    use object::{ObjectSection, ObjectSymbolTable};
    let object = module.elf.object()?;
    let sections = [".plt", ".plt.sec", ".plt.got"]
        .into_iter()
        .filter_map(|name| object.section_by_name(name));
    let section = sections
        .into_iter()
        .find(|section| address.wrapping_sub(section.address()) < section.size())?;
    let code_at = |address| module.code_at(address);
    let start = arch::stub_start(code_at, address, (section.address(), section.align()));
    let name = || {
        let slot = arch::stub_target(module.code_at(start), start)?;
        let (_, relocation) = object
            .dynamic_relocations()?
            .find(|(place, _)| *place == slot)?;
        let RelocationTarget::Symbol(index) = relocation.target() else {
            return None;
        };
        object
            .dynamic_symbol_table()?
            .symbol_by_index(index)
            .ok()?
            .name_bytes()
            .ok()
    };
    Some((name(), start))
}
