//! Static and thread-static fields.

use std::rc::Rc;

use sonde_stacks::assembly::Table;

use super::Runtime;
use super::modules::Module;
use super::roots::{Holder, Root};
use super::threads::Thread;
use super::types::{Field, Kind, Type};
use super::values::Value;
use crate::dac::records::ModuleStatics;
use crate::dac::{Sos, out};

/// Attributes of a field.
const STATIC: u32 = 0x10;
const CONSTANT_OR_IN_FILE: u32 = 0x40 | 0x100;

/// A type's statics, or those that it has for one thread.
type Owner<'a> = (&'a Type, Option<&'a Thread>);

/// A struct is kept in a box.
fn is_on_heap(field: &Field) -> bool {
    field.kind().is_reference() || field.kind() == Kind::STRUCT
}

impl Runtime {
    /// Where each owner has its numbers and its references, or 0. Either all have a thread or none.
    fn bases(&self, owners: &[Owner]) -> Vec<[u64; 2]> {
        let per_thread = owners.first().is_some_and(|(_, thread)| thread.is_some());
        if self.dac.has(Sos::StaticBaseAddress) {
            let which = if per_thread {
                Sos::ThreadStaticBaseAddress
            } else {
                Sos::StaticBaseAddress
            };
            let words = |(ty, thread): &Owner| {
                [ty.address]
                    .into_iter()
                    .chain(thread.map(|it| it.address))
                    .collect::<Vec<_>>()
            };
            let results = [out::<u64>(), out::<u64>()];
            let replies = self
                .dac
                .call_each(which, owners.iter().map(words), &results);
            return replies
                .map(|it| it.map_or([0; 2], |it| [it.get(0), it.get(1)]))
                .collect();
        }
        // Before .NET 9 they belong to the module, except for generic and unloadable types.
        let which = if per_thread {
            Sos::ThreadLocalModuleData
        } else {
            Sos::DomainLocalModuleDataFromModule
        };
        let words = |(ty, thread): &Owner| match thread {
            Some(thread) => vec![
                thread.address,
                self.module(ty.data.module).map_or(0, |it| it.data.index),
            ],
            None => vec![ty.data.module],
        };
        let words: Vec<_> = owners.iter().map(words).collect();
        let found = self.dac.get_each::<ModuleStatics, _>(which, words);
        let bases = |(found, (ty, _)): (Option<ModuleStatics>, &Owner)| {
            let found = found.filter(|_| ty.data.has_dynamic_statics == 0);
            found.map_or([0; 2], |it| [it.numbers, it.references])
        };
        found.into_iter().zip(owners).map(bases).collect()
    }

    fn slot(&self, module: &Module, field: &Field, bases: [u64; 2]) -> Option<u64> {
        let attributes = self
            .metadata(module)
            .and_then(|it| it.cell(Table::Field, field.data.token, 0));
        let base = bases[usize::from(is_on_heap(field))];
        let is_stored = base != 0 && attributes.unwrap_or(0) & CONSTANT_OR_IN_FILE == 0;
        base.checked_add(field.data.offset.into())
            .filter(|_| is_stored)
    }

    /// `None` if it has no storage yet. `thread` counts only for a thread-static field.
    pub fn static_value(&self, field: &Field, thread: Option<&Thread>) -> Option<Value> {
        let ty = self.ty(field.owner)?;
        let thread = if field.is_thread_static() {
            Some(thread?)
        } else {
            None
        };
        let bases = self.bases(&[(&ty, thread)]).pop()?;
        let slot = self.slot(&*self.module(ty.data.module)?, field, bases)?;
        if field.kind() != Kind::STRUCT {
            return self.stored(slot, field);
        }
        let boxed = self.object(self.dump.word(slot)?)?;
        Some(Value::Struct(boxed.address + 8, boxed.ty))
    }

    /// A static field of a type in the core library.
    pub fn core_static(&self, ty: &str, name: &str) -> Option<Value> {
        let ty = self.core_type(ty)?;
        self.static_value(
            self.declared_fields(&ty)
                .iter()
                .find(|it| it.name == name)?,
            None,
        )
    }

    fn types_with_statics(&self) -> Vec<Rc<Type>> {
        let mut addresses = Vec::new();
        for module in self.modules() {
            let metadata = self.metadata(module);
            let may_have = |&(token, _): &(u32, u64)| {
                metadata.is_none_or(|it| {
                    let attributes = |field| it.cell(Table::Field, field, 0).unwrap_or(0);
                    (it.members(token, Table::Field))
                        .any(|field| attributes(field) & (STATIC | CONSTANT_OR_IN_FILE) == STATIC)
                })
            };
            addresses.extend(
                self.loaded_types(module)
                    .into_iter()
                    .filter(may_have)
                    .map(|it| it.1),
            );
        }
        let types = self.types(&addresses);
        self.declare_fields(&types.iter().map(Rc::as_ref).collect::<Vec<_>>());
        types
    }

    /// From .NET 9, all of a thread's statics hang from one array, which the DAC does not report.
    /// The runtime's record of the thread points to a block that has the array, and points back.
    pub fn thread_statics(&self, thread: &Thread) -> Option<Root> {
        const RECORD: u64 = 1024;
        thread
            .number
            .filter(|_| self.dac.has(Sos::StaticBaseAddress))?;
        let offsets = (0..RECORD).step_by(8);
        let mut blocks = offsets.filter_map(|it| self.dump.word(thread.address.checked_add(it)?));
        blocks.find_map(|block| {
            let [_, array, _, owner]: [u64; 4] = self.dump.get(block)?;
            let is_in_heap = self.heap().ok()?.segment(array).is_some();
            (owner == thread.address && is_in_heap).then(|| Root {
                object: array,
                slot: block + 8,
                thread: thread.number,
                holder: Holder::Statics,
            })
        })
    }

    /// Every static and thread-static reference of the types that are not generic. The others are
    /// in arrays that handles hold.
    pub fn static_roots(&self) -> &[Root] {
        self.statics.get_or_init(|| {
            let types = self.types_with_statics();
            let mut roots = Vec::new();
            for threads in [vec![None], self.live_threads().map(Some).collect()] {
                let per_thread = threads.first().is_some_and(Option::is_some);
                let wanted = |field: &&Rc<Field>| {
                    field.is_static() && is_on_heap(field) && field.is_thread_static() == per_thread
                };
                let types = types
                    .iter()
                    .filter(|ty| self.declared_fields(ty).iter().any(|it| wanted(&it)));
                let owners: Vec<Owner> = types
                    .flat_map(|ty| threads.iter().map(|&it| (&**ty, it)))
                    .collect();
                for (&(ty, thread), bases) in owners.iter().zip(self.bases(&owners)) {
                    let root = |field: &Rc<Field>| {
                        let slot = self.slot(&*self.module(ty.data.module)?, field, bases)?;
                        Some(Root {
                            object: self.dump.word(slot).filter(|&it| it != 0)?,
                            slot,
                            thread: thread.and_then(|it| it.number),
                            holder: Holder::Static(field.clone()),
                        })
                    };
                    roots.extend(
                        self.declared_fields(ty)
                            .iter()
                            .filter(wanted)
                            .filter_map(root),
                    );
                }
            }
            roots
        })
    }
}
