//! A function's parameters, and where each is at a probe.
//!
//! For optimised code DWARF says which register holds a parameter. For other code it gives a place
//! that the function has yet to copy the parameter to, so at the entry the calling convention counts.

use gimli::{AttributeValue, Expression, Operation};
use sonde_dsl::ir::{Input, Space};
use sonde_dsl::probe::{Location, Parameter};
use sonde_dsl::types::Type;

use super::{DEEPEST, DebugInfo, Node, Reader};
use crate::arch::{self, Passing, Shape};
use crate::convention;

/// A larger value is passed in memory.
const MOST_IN_REGISTERS: u32 = 16;

impl DebugInfo {
    /// The function that holds an address, and where it starts.
    fn function(&self, address: u64) -> Option<(Node<'_>, u64)> {
        let start_if_held = |ranges: gimli::Result<gimli::RangeIter<Reader>>| {
            let mut ranges = ranges.ok()?;
            let ranges: Vec<_> = std::iter::from_fn(|| ranges.next().ok()?).collect();
            ranges
                .iter()
                .any(|range| (range.begin..range.end).contains(&address))
                .then(|| ranges[0].begin)
        };
        let holds = |index: &usize| {
            self.skeleton(*index)
                .and_then(|unit| start_if_held(unit.unit_ranges()))
                .is_some()
        };
        let mut functions = (0..self.own_units)
            .filter(holds)
            .flat_map(|unit| self.nodes(unit, &[gimli::DW_TAG_subprogram]));
        functions.find_map(|node| {
            start_if_held(node.unit.die_ranges(&node.entry)).map(|start| (node, start))
        })
    }

    /// As a verbose listing shows them.
    pub fn declarations(&self, address: u64) -> Option<Vec<String>> {
        let declare = |node: &Node<'_>| format!("{} {}", node.type_name(0), node.name());
        self.limited(|| {
            let (function, _) = self.function(address)?;
            Some(function.parameters().iter().map(declare).collect())
        })
    }

    pub fn parameters(&self, address: u64) -> Option<Vec<Parameter>> {
        self.limited(|| self.locate_parameters(address))
    }

    fn locate_parameters(&self, address: u64) -> Option<Vec<Parameter>> {
        let (function, start) = self.function(address)?;
        let mut convention = Convention::default();
        if function.converted_type(0).size() > MOST_IN_REGISTERS {
            convention.integers = arch::LARGE_RESULT_ARGUMENTS;
        }
        let parameter = |node: &Node<'_>| {
            let (name, ty) = (node.name(), node.converted_type(0));
            let conventional = convention.next(node, &ty).filter(|_| address == start);
            let stated = node
                .registers(address)
                .filter(|words| words.len() as u32 == ty.size().div_ceil(8));
            let location = stated
                .map(|words| in_registers(words, &ty))
                .or(conventional);
            let nowhere = || {
                Location::Unavailable(format!(
                    "'{name}' is not in a general register here, so a probe cannot read it"
                ))
            };
            Parameter {
                location: location.unwrap_or_else(nowhere),
                name,
                ty,
                space: Space::User,
            }
        };
        Some(function.parameters().iter().map(parameter).collect())
    }
}

fn in_registers(words: Vec<Input>, ty: &Type) -> Location {
    match (&words[..], ty.as_int()) {
        ([word], Some(_)) => Location::Input(*word),
        _ => Location::Pieces(words),
    }
}

impl Node<'_> {
    fn parameters(&self) -> Vec<Self> {
        let mut parameters = self.children(&[gimli::DW_TAG_formal_parameter]);
        // Go lists a function's results among its parameters.
        let is_result = |node: &Self| {
            node.holder(gimli::DW_AT_variable_parameter)
                .is_some_and(|holder| holder.is_set(gimli::DW_AT_variable_parameter))
        };
        parameters.retain(|node| !is_result(node));
        parameters
    }

    fn location(&self, address: u64) -> Option<Expression<Reader>> {
        match self.entry.attr_value(gimli::DW_AT_location)? {
            AttributeValue::Exprloc(expression) => Some(expression),
            list => {
                let mut list = self.unit.attr_locations(list).ok()??;
                let mut entries = std::iter::from_fn(|| list.next().ok()?);
                entries
                    .find(|entry| (entry.range.begin..entry.range.end).contains(&address))
                    .map(|entry| entry.data)
            }
        }
    }

    /// The general registers that DWARF says hold this parameter's words.
    fn registers(&self, address: u64) -> Option<Vec<Input>> {
        let mut operations = self.location(address)?.operations(self.unit.encoding());
        let mut words = Vec::new();
        while let Some(operation) = operations.next().ok()? {
            match operation {
                Operation::Register { register } => words.push(convention::register(
                    arch::DWARF_REGISTERS.get(usize::from(register.0))?,
                )),
                Operation::Piece { .. } => {}
                _ => return None,
            }
        }
        Some(words)
    }

    /// Visits the numbers, pointers and arrays that this node's type, at `bit`, is made of: each
    /// one's first word, its size, and the size of its floats if it has those.
    fn each_part(
        &self,
        bit: u64,
        visit: &mut dyn FnMut(usize, u32, Option<u32>),
        budget: &mut usize,
    ) {
        let Some(ty) = self
            .ty()
            .and_then(|ty| ty.resolved())
            .filter(|_| *budget > 0)
        else {
            return;
        };
        *budget -= 1;
        let members: Vec<_> = ty.members().collect();
        if members.is_empty() {
            let element = ty.ty().and_then(|element| element.resolved());
            let element = element.filter(|_| ty.tag() == gimli::DW_TAG_array_type);
            let float_size = element.as_ref().unwrap_or(&ty).float_size();
            visit(bit as usize / 64, self.converted_type(0).size(), float_size);
        }
        for (member, offset) in members {
            member.each_part(bit.wrapping_add(offset), visit, budget);
        }
    }

    fn shape(&self, size: u32) -> Shape {
        let mut has_integer = vec![false; size.min(MOST_IN_REGISTERS).div_ceil(8) as usize];
        let mut float_sizes = Vec::new();
        let mut visit = |word, size: u32, float_size: Option<u32>| {
            float_sizes.push(float_size);
            if float_size.is_none() {
                let words = has_integer.iter_mut().skip(word);
                words
                    .take(size.div_ceil(8) as usize)
                    .for_each(|word| *word = true);
            }
        };
        self.each_part(0, &mut visit, &mut { DEEPEST });
        let ty = self.ty().and_then(|ty| ty.resolved());
        let is_wide = size == 16 && ty.is_some_and(|ty| ty.tag() == gimli::DW_TAG_base_type);
        float_sizes.dedup();
        Shape {
            size,
            integer_words: has_integer.into_iter().filter(|&it| it).count(),
            float_size: if let [only] = float_sizes[..] {
                only
            } else {
                None
            },
            is_wide,
        }
    }
}

/// What the parameters so far have used up.
#[derive(Default)]
struct Convention {
    integers: usize,
    floats: usize,
    stack: u64,
}

impl Convention {
    /// `None` for a parameter in the floating-point registers, or behind an address on the stack.
    fn next(&mut self, parameter: &Node<'_>, ty: &Type) -> Option<Location> {
        let passing = arch::passing(&parameter.shape(ty.size()));
        let (integers, floats) = match passing {
            Passing::Registers { integers, floats } => (integers, floats),
            Passing::AlignedPair => {
                self.integers = self.integers.next_multiple_of(2);
                (2, 0)
            }
            Passing::Reference => {
                let Some(base) = self.take(1, 0).and_then(|mut it| it.pop()) else {
                    self.on_stack(8, 8);
                    return None;
                };
                let (index, offset, space) = (None, 0, Space::User);
                return Some(Location::Memory {
                    base,
                    index,
                    offset,
                    space,
                });
            }
            Passing::Stack => return Some(self.on_stack(ty.size(), 8)),
        };
        match self.take(integers, floats) {
            Some(words) => (floats == 0).then(|| in_registers(words, ty)),
            None if passing == Passing::AlignedPair => Some(self.on_stack(ty.size(), 16)),
            None => Some(self.on_stack(ty.size(), 8)),
        }
    }

    /// The general registers among so many more, if they are there to take.
    fn take(&mut self, integers: usize, floats: usize) -> Option<Vec<Input>> {
        let first = self.integers;
        let fits = (integers == 0 || first + integers <= arch::ARGUMENTS.len())
            && (floats == 0 || self.floats + floats <= arch::FLOAT_ARGUMENTS);
        if fits || !arch::FILLS_GAPS {
            self.integers += integers;
            self.floats += floats;
        }
        let names = arch::ARGUMENTS.iter().skip(first).take(integers);
        fits.then(|| names.map(|name| convention::register(name)).collect())
    }

    fn on_stack(&mut self, size: u32, alignment: u64) -> Location {
        let offset = self.stack.next_multiple_of(alignment);
        self.stack = offset + u64::from(size.div_ceil(8)) * 8;
        convention::on_stack(offset as i64, Space::User)
    }
}
