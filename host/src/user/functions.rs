//! A file's functions, found by name or by address.

use std::cell::OnceCell;
use std::ops::Deref;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Function {
    pub name: String,
    /// As linked.
    pub address: u64,
    pub size: u64,
    /// The code only picks the function's implementation, when the program starts.
    pub is_resolver: bool,
}

impl Function {
    pub(super) fn nameless(address: u64, size: u64) -> Self {
        Self {
            name: String::new(),
            address,
            size,
            is_resolver: false,
        }
    }

    pub fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.address) < self.size
    }
}

/// In order of name.
pub struct Functions {
    by_name: Vec<Function>,
    by_address: OnceCell<Vec<Extent>>,
}

struct Extent {
    index: usize,
    /// The furthest end of this function and those before it, since one can hold another.
    reach: u64,
}

impl Functions {
    pub fn new(mut by_name: Vec<Function>) -> Self {
        by_name.sort_unstable();
        by_name.dedup_by(|a, b| a.name == b.name && a.address == b.address);
        Self {
            by_name,
            by_address: OnceCell::new(),
        }
    }

    pub fn named(&self, name: &str) -> &[Function] {
        let from = &self[self.partition_point(|function| *function.name < *name)..];
        &from[..from.partition_point(|function| function.name == name)]
    }

    /// Of those that hold the address, the first by name.
    pub fn at(&self, address: u64) -> Option<&Function> {
        let extents = self.by_address.get_or_init(|| self.extents());
        let started = extents.partition_point(|extent| self[extent.index].address <= address);
        let near = extents[..started].iter().rev();
        let near = near.take_while(|extent| extent.reach > address);
        let indices = near.map(|extent| extent.index);
        let first = indices.filter(|&index| self[index].holds(address)).min();
        first.map(|index| &self[index])
    }

    fn extents(&self) -> Vec<Extent> {
        let mut starts = Vec::from_iter(self.iter().map(|function| function.address).zip(0..));
        starts.sort_unstable();
        let extent = |reach: &mut u64, (start, index): (u64, usize)| {
            *reach = start.saturating_add(self[index].size).max(*reach);
            let reach = *reach;
            Some(Extent { index, reach })
        };
        starts.into_iter().scan(0, extent).collect()
    }
}

impl Deref for Functions {
    type Target = [Function];

    fn deref(&self) -> &[Function] {
        &self.by_name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_finds_what_a_search_of_all_would() {
        let extents = [(40, 8), (10, 30), (12, 4), (12, 4), (20, 0), (60, 1)];
        let function = |((address, size), name): (_, char)| Function {
            name: name.into(),
            ..Function::nameless(address, size)
        };
        let named = extents.into_iter().zip("fdbace".chars());
        let functions = Functions::new(named.map(function).collect());
        for address in 0..70 {
            let expected = functions.iter().find(|function| function.holds(address));
            assert_eq!(functions.at(address), expected, "{address}");
        }
    }
}
