//! Assemblies, and finding types and methods by name.

use std::rc::Rc;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use serde::Serialize;
use sonde_stacks::assembly::{Table, token};

use super::address;
use super::types::write_facts;
use crate::dac::Sos;
use crate::output::{Hex, Output, counted, or_blank, row};
use crate::runtime::Runtime;
use crate::runtime::modules::Module;
use crate::runtime::names::one_line;
use crate::session::Context;

/// List the loaded assemblies
#[derive(Args)]
pub struct DumpDomain {
    /// A process has one domain, so its address changes nothing
    #[arg(value_parser = address, hide = true)]
    domain: Option<u64>,
}

#[derive(Serialize)]
struct ModuleRow {
    assembly: Hex,
    module: Hex,
    name: String,
    file: Option<String>,
    is_dynamic: bool,
}

row!(ModuleRow, |it, f| {
    let origin = if it.is_dynamic {
        "dynamic"
    } else {
        "in memory"
    };
    let place = (it.file.clone()).unwrap_or_else(|| format!("{} ({origin})", it.name));
    writeln!(f, "{} {} {place}", it.assembly, it.module)
});

impl ModuleRow {
    fn new(runtime: &Runtime, module: &Module) -> Self {
        Self {
            assembly: Hex(module.data.assembly),
            module: Hex(module.address),
            name: runtime.module_name(module),
            file: module.path.clone(),
            is_dynamic: module.is_dynamic(),
        }
    }
}

#[derive(Serialize)]
struct Domain {
    address: Hex,
    name: Option<String>,
}

row!(Domain, |it, f| writeln!(
    f,
    "Domain 1: {} {}",
    it.address,
    or_blank(it.name.as_ref())
));

impl DumpDomain {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let runtime = context.runtime()?;
        let (address, modules) = (runtime.domain(), runtime.modules());
        let name = runtime
            .dac
            .name(Sos::AppDomainName, address)
            .as_deref()
            .map(one_line);
        output.single(
            "domain",
            &Domain {
                address: Hex(address),
                name,
            },
        )?;
        output.list("assemblies", "Assembly     Module       Name")?;
        modules
            .iter()
            .try_for_each(|it| output.row(&ModuleRow::new(runtime, it)))?;
        let dynamic = modules.iter().filter(|it| it.is_dynamic()).count();
        output.note(format_args!(
            "Total {}, {dynamic} dynamic",
            counted(modules.len(), "module")
        ))
    }
}

/// Show a module
#[derive(Args)]
pub struct DumpModule {
    /// Its address or its name
    module: String,
    /// List the types that it defines and that are loaded
    #[arg(long)]
    mt: bool,
}

#[derive(Serialize)]
struct ModuleDetails {
    #[serde(flatten)]
    module: ModuleRow,
    base: Hex,
    loader_allocator: Hex,
    metadata: Hex,
    metadata_size: u64,
    has_symbols: bool,
}

row!(ModuleDetails, |it, f| {
    let facts = [
        ("Name:", it.module.name.clone()),
        ("File:", or_blank(it.module.file.as_ref())),
        (
            "Attributes:",
            if it.module.is_dynamic {
                "Reflection"
            } else {
                "PEFile"
            }
            .into(),
        ),
        ("Module:", it.module.module.to_string()),
        ("Assembly:", it.module.assembly.to_string()),
        ("BaseAddress:", it.base.to_string()),
        ("LoaderAllocator:", it.loader_allocator.to_string()),
        (
            "MetaData:",
            format!("{} ({} bytes)", it.metadata, it.metadata_size),
        ),
        (
            "Symbols:",
            if it.has_symbols { "found" } else { "not found" }.into(),
        ),
    ];
    write_facts(f, &facts)
});

#[derive(Serialize)]
struct Defined {
    mt: Hex,
    token: u32,
    name: Rc<str>,
}

row!(Defined, |it, f| writeln!(
    f,
    "{} {:08x} {}",
    it.mt, it.token, it.name
));

/// The modules that a name, a file's name, an address or `*` means.
fn modules_named<'a>(runtime: &'a Runtime, text: &str) -> Result<Vec<&'a Rc<Module>>> {
    let name = text
        .rsplit('/')
        .next()
        .unwrap_or(text)
        .trim_end_matches(".dll");
    let is_meant = |module: &&Rc<Module>| {
        text == "*"
            || address(text) == Ok(module.address)
            || runtime.module_name(module).eq_ignore_ascii_case(name)
    };
    let found: Vec<_> = runtime.modules().iter().filter(is_meant).collect();
    ensure!(
        !found.is_empty(),
        "there is no module {text}; dumpdomain lists them"
    );
    Ok(found)
}

impl DumpModule {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let runtime = context.runtime()?;
        let module = modules_named(runtime, &self.module)?[0];
        let details = ModuleDetails {
            module: ModuleRow::new(runtime, module),
            base: Hex(module.data.base),
            loader_allocator: Hex(module.data.loader_allocator),
            metadata: Hex(module.data.metadata),
            metadata_size: module.data.metadata_size,
            has_symbols: runtime.symbols(module).is_some(),
        };
        output.single("module", &details)?;
        if self.mt {
            output.list(
                "types",
                "Types defined in this module:\nMT           TypeDef  Name",
            )?;
            let addresses: Vec<_> = runtime.loaded_types(module).iter().map(|it| it.1).collect();
            for ty in runtime.types(&addresses) {
                let (token, name) = (ty.data.token, runtime.type_name(&ty));
                output.row(&Defined {
                    mt: Hex(ty.address),
                    token,
                    name,
                })?;
            }
        }
        Ok(())
    }
}

/// Find a type's method table, or a method's record, by name
#[derive(Args)]
pub struct NameToRecords {
    /// MODULE!NAME, MODULE NAME, or just NAME. MODULE may be *
    #[arg(required = true, num_args = 1..=2, value_name = "MODULE!NAME")]
    words: Vec<String>,
}

/// What is not loaded has no address.
#[derive(Serialize)]
struct Found {
    module: Hex,
    assembly: String,
    token: u32,
    name: String,
    mt: Option<Hex>,
    class: Option<Hex>,
    method: Option<Hex>,
    code: Option<Hex>,
}

row!(Found, |it, f| {
    let facts = [
        ("Module:", it.module.to_string()),
        ("Assembly:", it.assembly.clone()),
        ("Token:", format!("{:08x}", it.token)),
        (
            "MethodTable:",
            it.mt.map_or("<not loaded yet>".into(), |it| it.to_string()),
        ),
        ("EEClass:", or_blank(it.class)),
        ("MethodDesc:", or_blank(it.method)),
        ("Name:", it.name.clone()),
        ("Code Address:", or_blank(it.code)),
    ];
    write_facts(f, &facts).and_then(|()| writeln!(f))
});

/// The types and the methods that have this full name, as modules and tokens.
pub fn find_name<'a>(runtime: &'a Runtime, text: &str) -> Result<Vec<(&'a Module, u32)>> {
    let (module, name) = text.split_once('!').unwrap_or(("*", text));
    let name = name.replace("::", ".").replace('/', "+");
    let mut found = Vec::new();
    for module in modules_named(runtime, module)? {
        let Some(metadata) = runtime.metadata(module) else {
            continue;
        };
        for ty in (1..=metadata.rows(Table::TypeDef)).map(|row| token(Table::TypeDef, row)) {
            let Some(rest) = metadata.name(ty).and_then(|it| name.strip_prefix(&it)) else {
                continue;
            };
            let method = rest.strip_prefix('.');
            let is_meant =
                |&it: &u32| method.is_some() && metadata.text(Table::MethodDef, it, 3) == method;
            let methods = metadata.members(ty, Table::MethodDef).filter(is_meant);
            found.extend(
                rest.is_empty()
                    .then_some(ty)
                    .into_iter()
                    .chain(methods)
                    .map(|it| (&**module, it)),
            );
        }
    }
    found
        .first()
        .with_context(|| format!("no type or method has the full name {name}"))?;
    Ok(found)
}

impl NameToRecords {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let runtime = context.runtime()?;
        let found = find_name(runtime, &self.words.join("!"))?;
        output.list("matches", "")?;
        for (module, token) in found {
            let record = runtime
                .dac
                .get(Sos::MethodDescFromToken, &[module.address, token.into()]);
            let is_type = Table::of(token) == Some(Table::TypeDef);
            let method = record
                .filter(|_| !is_type)
                .and_then(|it| runtime.method(it));
            let ty = method
                .as_ref()
                .map(|it| it.data.ty)
                .or(record)
                .and_then(|it| runtime.ty(it));
            let declared = || {
                one_line(&or_blank(
                    runtime.metadata(module).and_then(|it| it.name(token)),
                ))
            };
            output.row(&Found {
                module: Hex(module.address),
                assembly: runtime.module_name(module),
                token,
                name: method
                    .as_ref()
                    .map_or_else(declared, |it| it.name.to_string()),
                mt: ty.as_ref().map(|it| Hex(it.address)),
                class: ty.map(|it| Hex(it.data.class)),
                method: method.as_ref().map(|it| Hex(it.address)),
                code: method.and_then(|it| it.code()).map(Hex),
            })?;
        }
        Ok(())
    }
}
