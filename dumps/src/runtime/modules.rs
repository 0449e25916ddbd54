//! Loaded assemblies, with their metadata and symbols.

use std::cell::OnceCell;
use std::ffi::CStr;
use std::rc::Rc;

use sonde_stacks::assembly::{Metadata, Pdb, Table, token};

use super::Runtime;
use super::names::one_line;
use super::types::Type;
use crate::dac::records::ModuleData;
use crate::dac::{Sos, Word, out};
use crate::dump::Identity;

const CORE_LIBRARY: &str = "System.Private.CoreLib";

pub struct Module {
    pub address: u64,
    pub data: ModuleData,
    /// Of its file, if it has one. A single-file program counts as the folder of its assemblies.
    pub path: Option<String>,
    metadata: OnceCell<Option<Metadata>>,
    symbols: OnceCell<Option<Pdb>>,
}

impl Module {
    pub fn is_dynamic(&self) -> bool {
        self.data.is_dynamic != 0
    }
}

impl Runtime {
    /// The process has one application domain.
    pub fn domain(&self) -> u64 {
        let domains = self.dac.list_of(Sos::AppDomainList, &[], 1);
        domains.and_then(|mut all| all.pop()).unwrap_or(0)
    }

    /// In the order in which they were loaded.
    pub fn modules(&self) -> &[Rc<Module>] {
        self.all_modules.get_or_init(|| {
            let assemblies = self
                .dac
                .list::<[u64; 1]>(Sos::AssemblyList, &[self.domain()]);
            let only_one = [Word(1), out::<u64>(), out::<u32>()];
            let lists = (self.dac).call_each(
                Sos::AssemblyModuleList,
                assemblies.unwrap_or_default(),
                &only_one,
            );
            let addresses: Vec<[u64; 1]> = lists.flatten().map(|reply| reply.get(0)).collect();
            let described = self.dac.get_each(Sos::ModuleData, &addresses);
            let keep = |([address], data): ([u64; 1], Option<ModuleData>)| {
                (self.modules).get(address, || Some(self.new_module(address, data?)))
            };
            addresses
                .into_iter()
                .zip(described)
                .filter_map(keep)
                .collect()
        })
    }

    pub fn module(&self, address: u64) -> Option<Rc<Module>> {
        self.modules.get(address, || {
            Some(self.new_module(address, self.dac.get(Sos::ModuleData, &[address])?))
        })
    }

    fn new_module(&self, address: u64, data: ModuleData) -> Rc<Module> {
        let image = self.dump.image_at(data.base);
        let path = match image {
            Some(image) => Some(image.path.to_string_lossy().into_owned()),
            None if data.is_dynamic != 0 => None,
            None => self.dac.name(Sos::PeFileName, data.file),
        };
        let mut module = Module {
            address,
            data,
            path: None,
            metadata: OnceCell::new(),
            symbols: OnceCell::new(),
        };
        let is_bundled = image.is_some_and(|it| !matches!(it.identity, Identity::Managed(_)));
        let within =
            is_bundled.then(|| format!("/{}.dll", self.declared_name(&module).unwrap_or_default()));
        module.path = path.map(|path| one_line(&(path + &within.unwrap_or_default())));
        Rc::new(module)
    }

    fn declared_name<'a>(&self, module: &'a Module) -> Option<&'a str> {
        self.metadata(module)?.text(Table::Assembly, 1, 7)
    }

    /// The name of its assembly.
    pub fn module_name(&self, module: &Module) -> String {
        let file = module.path.as_deref().and_then(|it| it.rsplit('/').next());
        let declared = || self.declared_name(module);
        let name = (file.map(|file| file.trim_end_matches(".dll"))).or_else(declared);
        let name = name.map(String::from).or_else(|| self.noted_name(module));
        one_line(name.as_deref().unwrap_or("<unnamed>"))
    }

    /// The DAC has no name for a dynamic assembly, but the runtime's record of each module points
    /// to one. The core library's record, which is the first, shows where.
    fn noted_name(&self, module: &Module) -> Option<String> {
        let text = |record: u64, offset: u64| {
            let mut bytes = [0; 256];
            self.dump
                .read(self.dump.word(record.checked_add(offset)?)?, &mut bytes);
            Some(
                CStr::from_bytes_until_nul(&bytes)
                    .ok()?
                    .to_str()
                    .ok()?
                    .to_owned(),
            )
        };
        let offset = self.name_offset.get_or_init(|| {
            let core = self.modules().first()?.address;
            (0..512)
                .step_by(8)
                .find(|&it| text(core, it).as_deref() == Some(CORE_LIBRARY))
        });
        text(module.address, (*offset)?).filter(|name| !name.is_empty())
    }

    pub fn metadata<'a>(&self, module: &'a Module) -> Option<&'a Metadata> {
        let ModuleData {
            base,
            metadata,
            metadata_size,
            ..
        } = module.data;
        let in_file = || self.dump.assembly_at(base)?.1.metadata();
        let in_dump = || Metadata::new(self.dump.bytes(metadata, metadata_size)?.into());
        let found = module.metadata.get_or_init(|| in_file().or_else(in_dump));
        if let (None, Some(path)) = (found, &module.path) {
            self.warn(format!(
                "some names are missing, since {path} is not here; `sonde dotnet symbol DUMP` \
                 fetches it"
            ));
        }
        found.as_ref()
    }

    pub fn symbols<'a>(&self, module: &'a Module) -> Option<&'a Pdb> {
        let find = || {
            let (image, assembly) = self.dump.assembly_at(module.data.base)?;
            image.symbols(&assembly, &self.dump.search)
        };
        module.symbols.get_or_init(find).as_ref()
    }

    /// The token and the method table of each type of the module that is loaded.
    pub fn loaded_types(&self, module: &Module) -> Vec<(u32, u64)> {
        const DEFINITIONS: u64 = 0;
        let map = (self.dac).traverse(Sos::TraverseModuleMap, &[DEFINITIONS, module.address]);
        let entry = |[row, ty]: [u64; 2]| (token(Table::TypeDef, row as u32), ty);
        map.into_iter().map(entry).collect()
    }

    /// A type of the core library, if it is loaded.
    pub fn core_type(&self, name: &str) -> Option<Rc<Type>> {
        let core = (self.modules().iter()).find(|it| self.module_name(it) == CORE_LIBRARY)?;
        let metadata = self.metadata(core)?;
        let mut types = self.loaded_types(core).into_iter();
        self.ty(types
            .find(|it| metadata.name(it.0).as_deref() == Some(name))?
            .1)
    }
}
