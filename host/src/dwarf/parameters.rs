//! A function's parameters, and where each is at a probe.
//!
//! For optimised code DWARF says which register holds a parameter. For other code it gives a place
//! that the function has yet to copy the parameter to, so at the entry the calling convention counts.

use gimli::{AttributeValue, Expression, Operation};
use sonde_dsl::ir::{Input, Space};
use sonde_dsl::probe::{Location, Parameter};
use sonde_dsl::types::Type;

use super::{DEEPEST, DebugInfo, Node, Reader};
use crate::{arch, convention};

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
        Some(
            self.function(address)?
                .0
                .parameters()
                .iter()
                .map(declare)
                .collect(),
        )
    }

    pub fn parameters(&self, address: u64) -> Option<Vec<Parameter>> {
        let (function, start) = self.function(address)?;
        let mut convention = Convention::default();
        // The caller passes the address at which to put a large result.
        convention.integers += usize::from(function.converted_type(0).size() > MOST_IN_REGISTERS);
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

    /// Marks the words of a small value in which this type, at `bit`, has anything but floats.
    fn mark_integers(&self, bit: u64, words: &mut [bool], budget: &mut usize) {
        let Some(ty) = self
            .ty()
            .and_then(|ty| ty.resolved())
            .filter(|_| *budget > 0)
        else {
            return;
        };
        *budget -= 1;
        let members: Vec<_> = ty.members().collect();
        let element = ty.ty().and_then(|element| element.resolved());
        let is_float = ty.is_float()
            || ty.tag() == gimli::DW_TAG_array_type
                && element.is_some_and(|element| element.is_float());
        if members.is_empty() && !is_float {
            let size = self.converted_type(0).size().div_ceil(8) as usize;
            words
                .iter_mut()
                .skip(bit as usize / 64)
                .take(size)
                .for_each(|word| *word = true);
        }
        for (member, offset) in members {
            member.mark_integers(bit.wrapping_add(offset), words, budget);
        }
    }
}

/// What the parameters so far have used up, by the System V convention.
#[derive(Default)]
struct Convention {
    integers: usize,
    floats: usize,
    stack: i64,
}

impl Convention {
    /// `None` for a parameter in the floating-point registers.
    fn next(&mut self, parameter: &Node<'_>, ty: &Type) -> Option<Location> {
        let size = ty.size();
        if size <= MOST_IN_REGISTERS {
            let mut words = vec![false; size.div_ceil(8) as usize];
            parameter.mark_integers(0, &mut words, &mut { DEEPEST });
            let integers = words.iter().filter(|is_integer| **is_integer).count();
            let floats = words.len() - integers;
            let registers = arch::ARGUMENTS.get(self.integers..self.integers + integers);
            if let Some(registers) =
                registers.filter(|_| self.floats + floats <= arch::FLOAT_ARGUMENTS)
            {
                self.integers += integers;
                self.floats += floats;
                let words = registers
                    .iter()
                    .map(|name| convention::register(name))
                    .collect();
                return (floats == 0).then(|| in_registers(words, ty));
            }
        }
        let location = convention::on_stack(self.stack, Space::User);
        self.stack += i64::from(size.div_ceil(8)) * 8;
        Some(location)
    }
}
