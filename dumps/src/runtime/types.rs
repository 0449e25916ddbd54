//! Types, each known by the address of its method table, and their fields.

use std::cell::{OnceCell, RefCell};
use std::iter;
use std::rc::Rc;

use foldhash::HashMap;
use sonde_stacks::assembly::Table;

use super::Runtime;
use super::names::{one_line, readable, source_name};
use super::references::Layout;
use crate::dac::Sos;
use crate::dac::records::{FieldCounts, FieldData, TypeData};

/// How long a chain of base classes may be. It ends a cycle in a damaged dump.
const MOST_ANCESTORS: usize = 256;
/// The size of the runtime's record of a field. Those of one class follow each other.
const FIELD_RECORD: u64 = 16;

pub struct Type {
    pub address: u64,
    pub data: TypeData,
    name: OnceCell<Rc<str>>,
    declared: OnceCell<Vec<Rc<Field>>>,
    instance: OnceCell<Vec<Rc<Field>>>,
    pub(super) layout: OnceCell<Layout>,
    pub(super) element: OnceCell<Option<(Kind, u64)>>,
    pub(super) enum_names: RefCell<HashMap<i128, Option<String>>>,
}

/// How a value is stored: ECMA-335's element type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Kind(pub u32);

impl Kind {
    pub const STRUCT: Self = Self(0x11);

    pub fn is_reference(self) -> bool {
        matches!(self.0, 0x0e | 0x12 | 0x14 | 0x1c | 0x1d)
    }
}

pub struct Field {
    pub name: String,
    pub data: FieldData,
    /// The type that declares it.
    pub owner: u64,
}

impl Field {
    pub fn kind(&self) -> Kind {
        Kind(self.data.kind)
    }

    pub fn is_static(&self) -> bool {
        self.data.is_static != 0
    }

    pub fn is_thread_static(&self) -> bool {
        self.data.is_thread_static != 0
    }
}

impl Type {
    /// The filler that the collector leaves between objects.
    pub fn is_free(&self) -> bool {
        self.data.is_free != 0
    }
}

impl Runtime {
    #[inline]
    pub fn ty(&self, address: u64) -> Option<Rc<Type>> {
        self.types.get(address, || {
            // Any word may be tried as a type, and the DAC can crash on one that is not.
            self.dump.word(address)?;
            let data = (self.dac).survive(|dac| dac.get(Sos::MethodTableData, &[address]));
            Some(self.new_type(address, data??))
        })
    }

    /// Faster than [`Self::ty`] for each.
    pub fn types(&self, addresses: &[u64]) -> Vec<Rc<Type>> {
        let unknown = addresses.iter().filter(|&&it| !self.types.has(it));
        let unknown: Vec<_> = unknown.map(|&address| [address]).collect();
        let described = self.dac.get_each(Sos::MethodTableData, &unknown);
        for ([address], data) in unknown.into_iter().zip(described) {
            (self.types).get(address, || Some(self.new_type(address, data?)));
        }
        addresses.iter().filter_map(|&it| self.ty(it)).collect()
    }

    fn new_type(&self, address: u64, mut data: TypeData) -> Rc<Type> {
        // The DAC leaves out a string's terminator.
        if address == self.string_type {
            data.base_size = data.base_size.saturating_add(2);
        }
        Rc::new(Type {
            address,
            data,
            name: OnceCell::new(),
            declared: OnceCell::new(),
            instance: OnceCell::new(),
            layout: OnceCell::new(),
            element: OnceCell::new(),
            enum_names: RefCell::default(),
        })
    }

    pub fn type_name(&self, ty: &Type) -> Rc<str> {
        let find = || {
            let defined = || {
                self.metadata(&*self.module(ty.data.module)?)?
                    .name(ty.data.token)
            };
            let name = self.dac.name(Sos::MethodTableName, ty.address);
            let name = name.filter(|it| it != "<Unloaded Type>").or_else(defined);
            let unnamed = || {
                let module = self.module(ty.data.module).map(|it| self.module_name(&it));
                format!(
                    "<type {:x} of {}>",
                    ty.data.token,
                    module.unwrap_or_default()
                )
            };
            readable(&name.unwrap_or_else(unnamed)).into()
        };
        ty.name.get_or_init(find).clone()
    }

    /// The names that have been looked up, without type arguments.
    pub fn known_type_names(&self) -> Vec<String> {
        let types = self.types.0.borrow();
        let names = types.values().filter_map(|ty| ty.as_ref()?.name.get());
        names
            .filter_map(|name| Some(name.split('<').next()?.into()))
            .collect()
    }

    /// The type, then its base classes.
    pub fn ancestry(&self, ty: &Rc<Type>) -> impl Iterator<Item = Rc<Type>> {
        iter::successors(Some(ty.clone()), |ty| self.ty(ty.data.parent)).take(MOST_ANCESTORS)
    }

    pub fn inherits(&self, ty: &Rc<Type>, name: &str) -> bool {
        self.ancestry(ty).any(|ty| &*self.type_name(&ty) == name)
    }

    /// The fields that the type itself declares, statics too.
    pub fn declared_fields<'a>(&self, ty: &'a Type) -> &'a [Rc<Field>] {
        self.declare_fields(&[ty]);
        ty.declared.get().map_or(&[], Vec::as_slice)
    }

    /// Finds [`Self::declared_fields`] for many types in a few round trips.
    pub fn declare_fields(&self, types: &[&Type]) {
        let types: Vec<_> = types
            .iter()
            .filter(|ty| ty.declared.get().is_none())
            .collect();
        let both = types.iter().flat_map(|ty| [[ty.address], [ty.data.parent]]);
        let counts = (self.dac).get_each::<FieldCounts, _>(Sos::MethodTableFieldData, both);
        let records = |&[own, inherited]: &[Option<FieldCounts>; 2]| {
            let inherited = inherited.map_or(0, |it| it.instance);
            let (first, count) = own.map_or((0, 0), |own| {
                let instance = own.instance.saturating_sub(inherited);
                (own.first, u64::from(instance) + u64::from(own.statics))
            });
            (0..count).map(move |index| [first.wrapping_add(index * FIELD_RECORD)])
        };
        let pairs = counts.as_chunks().0;
        let fields = (self.dac).get_each(Sos::FieldDescData, pairs.iter().flat_map(records));
        let mut fields = fields.into_iter();
        for (ty, pair) in types.iter().zip(pairs) {
            let module = self.module(ty.data.module);
            let field = |data: FieldData| {
                let metadata = module.as_ref().and_then(|module| self.metadata(module));
                let name = metadata.and_then(|it| it.text(Table::Field, data.token, 1));
                Rc::new(Field {
                    name: name.map_or_else(|| format!("<field {:x}>", data.token), one_line),
                    data,
                    owner: ty.address,
                })
            };
            let own = fields.by_ref().take(records(pair).count());
            let _ = ty.declared.set(own.flatten().map(field).collect());
        }
    }

    /// The fields of an instance, those of base classes first.
    pub fn instance_fields<'a>(&self, ty: &'a Rc<Type>) -> &'a [Rc<Field>] {
        ty.instance.get_or_init(|| {
            let line: Vec<_> = self.ancestry(ty).collect();
            let fields = line.iter().rev().flat_map(|ty| self.declared_fields(ty));
            fields.filter(|field| !field.is_static()).cloned().collect()
        })
    }

    /// By its own name, or else by the name that the source gives it.
    pub fn instance_field<'a>(&self, ty: &'a Rc<Type>, name: &str) -> Option<&'a Rc<Field>> {
        let fields = || self.instance_fields(ty).iter().rev();
        (fields().find(|field| field.name == name))
            .or_else(|| fields().find(|field| source_name(&field.name) == name))
    }

    /// The name of the type that a field is declared with, even if that is not loaded.
    pub fn field_type_name(&self, field: &Field) -> Rc<str> {
        let declared = || {
            let module = self.module(self.ty(field.owner)?.data.module)?;
            self.metadata(&module)?.field_type(field.data.token)
        };
        match self.ty(field.data.ty) {
            Some(ty) => self.type_name(&ty),
            None => one_line(&declared().unwrap_or_default()).into(),
        }
    }
}
