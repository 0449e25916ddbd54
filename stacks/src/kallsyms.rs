//! The kernel's symbols, with those of its modules and of BPF programs.

use std::fs::File;
use std::io::{self, BufRead, BufReader};

/// The table gives no sizes. An address this far past a symbol is taken not to be in it.
const LARGEST_SYMBOL: u64 = 1 << 20;

#[derive(Debug, Default)]
pub struct Kallsyms {
    /// By address; aliases are in the kernel's order, which puts the best name first.
    entries: Vec<Entry>,
    names: String,
    modules: Vec<String>,
}

#[derive(Debug, Clone, Copy)]
struct Entry {
    address: u64,
    name_start: u32,
    name_length: u16,
    /// One more than an index into `modules`; 0 for the kernel itself.
    module: u16,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KernelSymbol<'a> {
    pub name: &'a str,
    pub address: u64,
    /// `bpf` for a BPF program.
    pub module: Option<&'a str>,
}

impl Kallsyms {
    /// Takes the kernel tens of milliseconds. The table is empty if the kernel hides addresses
    /// from this user.
    pub fn load() -> io::Result<Self> {
        Self::parse(BufReader::with_capacity(
            64 << 10,
            File::open("/proc/kallsyms")?,
        ))
    }

    pub(crate) fn parse(mut text: impl BufRead) -> io::Result<Self> {
        let mut table = Self::default();
        let mut line = Vec::new();
        while text.read_until(b'\n', &mut line)? > 0 {
            table.add(&line);
            line.clear();
        }
        table.entries.sort_by_key(|entry| entry.address);
        Ok(table)
    }

    fn add(&mut self, line: &[u8]) -> Option<()> {
        let (address, rest) = str::from_utf8(line).ok()?.trim_end().split_once(' ')?;
        let address = u64::from_str_radix(address, 16)
            .ok()
            .filter(|&address| address != 0)?;
        let rest = rest.get(2..)?;
        let (name, module) = rest.split_once('\t').unwrap_or((rest, ""));
        // Padding ahead of a function, in which nothing runs.
        if name.starts_with("__pfx_") {
            return None;
        }
        let module = module.trim_matches(['[', ']']);
        if !module.is_empty() && self.modules.last().is_none_or(|last| last != module) {
            self.modules.push(module.into());
        }
        self.entries.push(Entry {
            address,
            name_start: self.names.len().try_into().ok()?,
            name_length: name.len().try_into().ok()?,
            module: if module.is_empty() {
                0
            } else {
                self.modules.len().try_into().ok()?
            },
        });
        self.names.push_str(name);
        Some(())
    }

    fn symbol(&self, entry: &Entry) -> KernelSymbol<'_> {
        let module = entry.module.checked_sub(1);
        KernelSymbol {
            name: &self.names[entry.name_start as usize..][..entry.name_length.into()],
            address: entry.address,
            module: module.map(|index| self.modules[usize::from(index)].as_str()),
        }
    }

    /// The symbol that holds `address`.
    pub fn find(&self, address: u64) -> Option<KernelSymbol<'_>> {
        let after = self
            .entries
            .partition_point(|entry| entry.address <= address);
        let start = self.entries[..after].last()?.address;
        let first = self.entries.partition_point(|entry| entry.address < start);
        (address - start < LARGEST_SYMBOL).then(|| self.symbol(&self.entries[first]))
    }

    pub fn address_of(&self, name: &str) -> Option<u64> {
        self.symbols()
            .find(|symbol| symbol.name == name)
            .map(|symbol| symbol.address)
    }

    pub fn symbols(&self) -> impl Iterator<Item = KernelSymbol<'_>> {
        self.entries.iter().map(|entry| self.symbol(entry))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_addresses_in_the_kernel_modules_and_programs() {
        let text = "ffffffff81000100 T vfs_read\nffffffff81000100 t alias\n\
            ffffffffc0002000 t bpf_prog_1_x\t[bpf]\nffffffffc0001000 t ext4_sync\t[ext4]\n\
            0000000000000000 T hidden\n";
        let table = Kallsyms::parse(text.as_bytes()).unwrap();
        let find = |address| {
            table
                .find(address)
                .map(|symbol| (symbol.name, symbol.module))
        };
        assert_eq!(find(0xffffffff81000105), Some(("vfs_read", None)));
        assert_eq!(find(0xffffffffc0001fff), Some(("ext4_sync", Some("ext4"))));
        assert_eq!(
            find(0xffffffffc0002000),
            Some(("bpf_prog_1_x", Some("bpf")))
        );
        assert_eq!(find(0xffffffff90000000), None);
        assert_eq!(find(5), None);
        assert_eq!(table.address_of("alias"), Some(0xffffffff81000100));
    }
}
