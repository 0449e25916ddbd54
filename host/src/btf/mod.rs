//! The types and function prototypes of the kernel and its modules, read on first use.

mod convert;
mod image;
pub mod layouts;
mod listing;
mod raw;

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use libbpf_rs::libbpf_sys as sys;
use sonde_dsl::probe::BtfId;
use sonde_dsl::types::{Enum, Type};

pub use listing::is_type_query;
pub use raw::{Btf, Printer};

use crate::name::{self, missing};

/// What probe names call the kernel itself.
pub const KERNEL: &str = "vmlinux";

#[derive(Default)]
pub struct KernelTypes {
    kernel: OnceCell<Option<Module>>,
    /// Every loaded module that has BTF, by name.
    modules: OnceCell<Vec<(String, OnceCell<Option<Module>>)>>,
}

/// A kind of type, or none for a variant of an enum, and a name.
type Query = (Option<u32>, String);

/// The types of the kernel itself or of one module.
pub struct Module {
    pub name: String,
    pub btf: Arc<Btf>,
    /// 0 for the kernel; a module's counts from 1.
    position: u32,
    converted: RefCell<HashMap<u32, Type>>,
    /// Of the conversions that are under way.
    depth: Cell<u32>,
    searches: RefCell<HashMap<Query, Option<u32>>>,
    by_name: OnceCell<HashMap<(u32, String), u32>>,
    enumerators: OnceCell<HashMap<String, u32>>,
}

/// A function's parameters, by name and type id, and its result's type id.
pub struct Prototype<'a> {
    pub parameters: Vec<(&'a str, u32)>,
    pub result: Option<u32>,
}

impl KernelTypes {
    /// As on a kernel without BTF.
    #[cfg(any(test, feature = "fuzz"))]
    pub fn none() -> Self {
        Self {
            kernel: None.into(),
            modules: Vec::new().into(),
        }
    }

    pub fn kernel(&self) -> Option<&Module> {
        let load = || Some(Module::new(KERNEL, Btf::kernel()?.clone(), 0));
        self.kernel.get_or_init(load).as_ref()
    }

    /// For a probe type that cannot do without.
    pub fn require(&self, provider: &str) -> name::Result<&Module> {
        self.kernel().ok_or_else(|| {
            missing(
                format!("{provider} probes need the kernel's BTF, and this kernel has none"),
                "Use a kernel built with CONFIG_DEBUG_INFO_BTF=y.".to_owned(),
            )
        })
    }

    /// The kernel, then its modules, of those whose name `wanted` accepts.
    pub fn modules(&self, wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = &Module> {
        let kernel = wanted(KERNEL).then(|| self.kernel()).flatten();
        let modules = self.module_slots().iter().zip(1..);
        let modules = modules.filter(move |((name, _), _)| wanted(name));
        kernel
            .into_iter()
            .chain(modules.filter_map(|(_, position)| self.at(position)))
    }

    pub fn all(&self) -> impl Iterator<Item = &Module> {
        self.modules(|_| true)
    }

    pub fn of(&self, id: &BtfId) -> Option<&Module> {
        self.modules(|name| name == id.module.as_deref().unwrap_or(KERNEL))
            .next()
    }

    fn module_slots(&self) -> &[(String, OnceCell<Option<Module>>)] {
        self.modules.get_or_init(|| {
            let files = std::fs::read_dir("/sys/kernel/btf").into_iter().flatten();
            let names = files.filter_map(|file| file.ok()?.file_name().into_string().ok());
            let mut names: Vec<_> = names.filter(|name| name != KERNEL).collect();
            names.sort();
            names
                .into_iter()
                .map(|name| (name, OnceCell::new()))
                .collect()
        })
    }

    fn at(&self, position: u32) -> Option<&Module> {
        let kernel = self.kernel()?;
        let Some(index) = position.checked_sub(1) else {
            return Some(kernel);
        };
        let (name, slot) = self.module_slots().get(index as usize)?;
        let load = || {
            Some(Module::new(
                name,
                Btf::module(name, &kernel.btf)?.into(),
                position,
            ))
        };
        slot.get_or_init(load).as_ref()
    }

    /// `struct x`, `union x`, `enum x` or a typedef's name. Modules may define one name in
    /// different ways, so `preferred` is asked first.
    pub fn find_type(&self, name: &str, preferred: Option<&str>) -> Option<Type> {
        let (kinds, name): (&[u32], _) = match name.split_once(' ') {
            Some(("struct", tag)) => (&[sys::BTF_KIND_STRUCT], tag),
            Some(("union", tag)) => (&[sys::BTF_KIND_UNION], tag),
            Some(("enum", tag)) => (&[sys::BTF_KIND_ENUM, sys::BTF_KIND_ENUM64], tag),
            _ => (&[sys::BTF_KIND_TYPEDEF, sys::BTF_KIND_INT], name),
        };
        let preferred = self.modules(|module| Some(module) == preferred);
        preferred.chain(self.all()).find_map(|module| {
            let id = kinds.iter().find_map(|kind| module.find(*kind, name))?;
            Some(module.convert(id))
        })
    }

    /// The type that a [`sonde_dsl::types::Forward`]'s key names.
    pub fn complete(&self, key: u64) -> Option<Type> {
        Some(self.at((key >> 32) as u32)?.convert(key as u32))
    }

    pub fn find_enumerator(&self, name: &str) -> Option<Arc<Enum>> {
        self.all()
            .find_map(|module| match module.convert(module.enum_with(name)?) {
                Type::Enum(definition) => Some(definition),
                _ => None,
            })
    }

    /// Whether the kernel marks this function as one that BPF programs may call. Kernels whose
    /// BTF has no such marks are judged by the name.
    pub fn has_kfunc(&self, name: &str) -> bool {
        let Some(kernel) = self.kernel() else {
            return false;
        };
        let Some(id) = kernel.function(name) else {
            return false;
        };
        let tags = kernel.btf.entries();
        let mut marks = tags
            .filter(|tag| tag.kind == sys::BTF_KIND_DECL_TAG && tag.name() == "bpf_kfunc")
            .peekable();
        match marks.peek() {
            Some(_) => marks.any(|mark| mark.size_or_type == id),
            None => name.starts_with("bpf_"),
        }
    }
}

impl Module {
    pub(crate) fn new(name: &str, btf: Arc<Btf>, position: u32) -> Self {
        Self {
            name: name.into(),
            btf,
            position,
            converted: RefCell::default(),
            depth: Cell::new(0),
            searches: Default::default(),
            by_name: OnceCell::new(),
            enumerators: OnceCell::new(),
        }
    }

    pub fn id(&self, id: u32) -> BtfId {
        let module = (self.position != 0).then(|| self.name.clone());
        BtfId { module, id }
    }

    /// The answer of `search`, which is run once; or `None` when an index has become cheaper.
    fn search_once(
        &self,
        kind: Option<u32>,
        name: &str,
        search: impl FnOnce() -> Option<u32>,
    ) -> Option<Option<u32>> {
        let mut searches = self.searches.borrow_mut();
        // An index costs about as much as this many searches, which few scripts reach.
        (searches.len() < 128).then(|| *searches.entry((kind, name.into())).or_insert_with(search))
    }

    fn enum_with(&self, variant: &str) -> Option<u32> {
        let found = self.search_once(None, variant, || self.btf.find_enumerator(variant));
        found.unwrap_or_else(|| self.enumerators().get(variant).copied())
    }

    fn find(&self, kind: u32, name: &str) -> Option<u32> {
        if let Some(found) = self.search_once(Some(kind), name, || self.btf.find(kind, name)) {
            return found;
        }
        let index = self.by_name.get_or_init(|| {
            let mut index = HashMap::new();
            for entry in self.btf.entries().filter(|entry| !entry.name().is_empty()) {
                index
                    .entry((entry.kind, entry.name().into()))
                    .or_insert(entry.id);
            }
            index
        });
        index.get(&(kind, name.into())).copied()
    }

    pub fn function(&self, name: &str) -> Option<u32> {
        self.find(sys::BTF_KIND_FUNC, name)
    }

    pub fn typedef(&self, name: &str) -> Option<u32> {
        self.find(sys::BTF_KIND_TYPEDEF, name)
    }

    pub fn structure_named(&self, name: &str) -> Option<u32> {
        self.find(sys::BTF_KIND_STRUCT, name)
    }

    /// Names and ids.
    pub fn functions(&self) -> impl Iterator<Item = (&str, u32)> {
        self.named(sys::BTF_KIND_FUNC)
    }

    pub fn typedefs(&self) -> impl Iterator<Item = (&str, u32)> {
        self.named(sys::BTF_KIND_TYPEDEF)
    }

    fn named(&self, kind: u32) -> impl Iterator<Item = (&str, u32)> {
        let entries = self.btf.entries().filter(move |entry| entry.kind == kind);
        entries.map(|entry| (entry.name(), entry.id))
    }

    /// Of a function, or of a typedef of a pointer to one.
    pub fn prototype(&self, id: u32) -> Option<Prototype<'_>> {
        let chain = std::iter::successors(self.btf.entry(id), |at| self.btf.entry(at.size_or_type));
        let found = chain
            .take(4)
            .find(|at| at.kind == sys::BTF_KIND_FUNC_PROTO)?;
        let parameters = found.words.chunks_exact(2);
        Some(Prototype {
            parameters: parameters.map(|p| (self.btf.string(p[0]), p[1])).collect(),
            result: Some(found.size_or_type).filter(|id| *id != 0),
        })
    }

    fn enumerators(&self) -> &HashMap<String, u32> {
        self.enumerators.get_or_init(|| {
            let mut index = HashMap::new();
            for entry in self.btf.entries() {
                for (name, _) in self.variants(&entry) {
                    index.entry(name.into()).or_insert(entry.id);
                }
            }
            index
        })
    }
}

impl Prototype<'_> {
    /// As a verbose listing shows them.
    pub fn declarations(&self, printer: &mut Printer<'_>) -> Vec<String> {
        let declare = |(name, id): &(&str, u32)| format!("{} {name}", printer.name(*id));
        self.parameters.iter().map(declare).collect()
    }

    pub fn result_declaration(&self, printer: &mut Printer<'_>) -> Option<String> {
        Some(format!("{} retval", printer.name(self.result?)))
    }
}

/// Keeps the printer of the module that was last asked for, since one is slow to make.
#[derive(Default)]
pub struct Printers<'a>(Option<(u32, Printer<'a>)>);

impl<'a> Printers<'a> {
    pub fn of(&mut self, module: &'a Module) -> Option<&mut Printer<'a>> {
        if self
            .0
            .as_ref()
            .is_none_or(|(position, _)| *position != module.position)
        {
            self.0 = Some((module.position, module.btf.printer()?));
        }
        self.0.as_mut().map(|(_, printer)| printer)
    }
}
