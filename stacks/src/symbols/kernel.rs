//! Names for the kernel's addresses: asked for one by one where that can be done, and otherwise
//! from its whole table.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use crate::kallsyms::{Kallsyms, KernelSymbol};

/// Modules and BPF programs come and go, so what is known of them is kept only this long.
const LIFETIME: Duration = Duration::from_secs(10);

/// Gives the kernel's own text for an address, `name+0x10/0x40 [module]` or just the number, or
/// `None` if the kernel cannot be asked.
pub type DescribeAddress = Box<dyn FnMut(u64) -> Option<String>>;

pub struct KernelSymbols {
    describe: DescribeAddress,
    answers: HashMap<u64, Option<String>>,
    answers_since: Instant,
    table: Option<(Kallsyms, Instant)>,
}

impl KernelSymbols {
    pub fn new(describe: DescribeAddress) -> Self {
        Self {
            describe,
            answers: HashMap::default(),
            answers_since: Instant::now(),
            table: None,
        }
    }

    pub fn find(&mut self, address: u64) -> Option<KernelSymbol<'_>> {
        if self.answers_since.elapsed() > LIFETIME {
            self.answers.clear();
            self.answers_since = Instant::now();
        }
        let ask = || {
            let text = (self.describe)(address)?;
            match parse(&text, address) {
                // A call that ends a function returns into the padding ahead of the next.
                Some(padding) if padding.name.starts_with("__pfx_") => None,
                _ => Some(text),
            }
        };
        if let Some(text) = self.answers.entry(address).or_insert_with(ask) {
            return parse(text, address);
        }
        self.table.take_if(|(table, read)| {
            let is_fixed = table
                .find(address)
                .is_some_and(|found| found.module.is_none());
            !is_fixed && read.elapsed() > LIFETIME
        });
        let load = || (Kallsyms::load().unwrap_or_default(), Instant::now());
        self.table.get_or_insert_with(load).0.find(address)
    }
}

fn parse(text: &str, address: u64) -> Option<KernelSymbol<'_>> {
    let (name, rest) = text.split_once("+0x")?;
    let offset = u64::from_str_radix(rest.split_once('/')?.0, 16).ok()?;
    let module = rest
        .split_once('[')
        .map(|(_, name)| name.trim_end_matches(']'));
    Some(KernelSymbol {
        name,
        address: address.wrapping_sub(offset),
        module,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_kernels_answers() {
        let mut symbols = KernelSymbols::new(Box::new(|address| match address {
            0x110 => Some("vfs_read+0x10/0x40".into()),
            0x200 => Some("ext4_sync+0x0/0x80 [ext4]".into()),
            _ => Some(format!("{address:#x}")),
        }));
        let symbol = |name, address, module| {
            Some(KernelSymbol {
                name,
                address,
                module,
            })
        };
        assert_eq!(symbols.find(0x110), symbol("vfs_read", 0x100, None));
        assert_eq!(
            symbols.find(0x200),
            symbol("ext4_sync", 0x200, Some("ext4"))
        );
        assert_eq!(symbols.find(5), None);
    }
}
