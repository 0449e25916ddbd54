//! The runtime's records of types and methods.

use std::fmt;
use std::rc::Rc;

use anyhow::{Context as _, Result};
use clap::Args;
use serde::Serialize;
use sonde_stacks::assembly::Table;

use super::address;
use super::shown::FieldRow;
use crate::dac::Sos;
use crate::output::{Hex, Output, or_blank, row};
use crate::runtime::Runtime;
use crate::runtime::methods::{Method, Source};
use crate::runtime::types::Type;
use crate::session::Context;

/// Names and values in two columns. An empty value has no line.
pub fn write_facts(f: &mut fmt::Formatter, facts: &[(&str, String)]) -> fmt::Result {
    let width = facts.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    let mut known = facts.iter().filter(|(_, value)| !value.is_empty());
    known.try_for_each(|(name, value)| writeln!(f, "{name:width$} {value}"))
}

pub fn method_table(runtime: &Runtime, address: u64) -> Result<Rc<Type>> {
    (runtime.ty(address)).with_context(|| format!("{address:x} is not a method table"))
}

#[derive(Serialize)]
struct TypeRow {
    name: Rc<str>,
    mt: Hex,
    class: Hex,
    parent: Hex,
    module: Hex,
    file: Option<String>,
    token: u32,
    attributes: u32,
    base_size: u32,
    component_size: u32,
    has_references: bool,
    methods: u16,
    slots: u16,
    interfaces: u16,
}

row!(TypeRow, |it, f| {
    let facts = [
        ("Name:", it.name.to_string()),
        ("MethodTable:", it.mt.to_string()),
        ("EEClass:", it.class.to_string()),
        ("Parent:", it.parent.to_string()),
        ("Module:", it.module.to_string()),
        ("File:", or_blank(it.file.as_ref())),
        ("mdToken:", format!("{:08x}", it.token)),
        ("Attributes:", format!("{:x}", it.attributes)),
        ("BaseSize:", format!("{:#x}", it.base_size)),
        ("ComponentSize:", format!("{:#x}", it.component_size)),
        ("ContainsPointers:", it.has_references.to_string()),
        ("Methods:", it.methods.to_string()),
        ("Slots in VTable:", it.slots.to_string()),
        ("Interfaces:", it.interfaces.to_string()),
    ];
    write_facts(f, &facts)
});

impl TypeRow {
    fn new(runtime: &Runtime, ty: &Type) -> Self {
        let data = &ty.data;
        Self {
            name: runtime.type_name(ty),
            mt: Hex(ty.address),
            class: Hex(data.class),
            parent: Hex(data.parent),
            module: Hex(data.module),
            file: runtime.module(data.module).and_then(|it| it.path.clone()),
            token: data.token,
            attributes: data.attributes,
            base_size: data.base_size,
            component_size: data.component_size,
            has_references: data.has_pointers != 0,
            methods: data.methods,
            slots: data.slots,
            interfaces: data.interfaces,
        }
    }
}

/// Show a method table
#[derive(Args)]
pub struct DumpMethodTable {
    #[arg(value_parser = address)]
    address: u64,
    /// List the methods that the type declares
    #[arg(long)]
    md: bool,
}

#[derive(Serialize)]
struct MethodRow {
    method: Hex,
    code: Option<Hex>,
    token: u32,
    name: Rc<str>,
}

row!(MethodRow, |it, f| writeln!(
    f,
    "{} {:12} {:08x} {}",
    it.method,
    or_blank(it.code),
    it.token,
    it.name
));

impl MethodRow {
    fn new(method: &Method) -> Self {
        Self {
            method: Hex(method.address),
            code: method.code().map(Hex),
            token: method.data.token,
            name: method.name.clone(),
        }
    }
}

impl DumpMethodTable {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let runtime = context.runtime()?;
        let ty = method_table(runtime, self.address)?;
        output.single("type", &TypeRow::new(runtime, &ty))?;
        if self.md {
            let module = runtime.module(ty.data.module);
            let metadata = module.as_ref().and_then(|it| runtime.metadata(it));
            let tokens = metadata
                .context("the type's module has no metadata here")?
                .members(ty.data.token, Table::MethodDef);
            let records = (runtime.dac).get_each(
                Sos::MethodDescFromToken,
                tokens.map(|it| [ty.data.module, it.into()]),
            );
            output.list("methods", "MethodDesc   Code         mdToken  Name")?;
            for method in records.into_iter().filter_map(|it| runtime.method(it?)) {
                output.row(&MethodRow::new(&method))?;
            }
        }
        Ok(())
    }
}

/// Show a class's fields, with the values of its statics
#[derive(Args)]
pub struct DumpClass {
    /// Its EEClass or its method table
    #[arg(value_parser = address)]
    address: u64,
}

#[derive(Serialize)]
#[serde(transparent)]
struct Fields(Vec<FieldRow>);

row!(Fields, |it, f| FieldRow::write_all(f, &it.0));

impl DumpClass {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let runtime = context.runtime()?;
        let of_class = || {
            runtime.ty(runtime
                .dac
                .get(Sos::MethodTableForEeClass, &[self.address])?)
        };
        let ty = runtime.ty(self.address).or_else(of_class);
        let ty = ty.with_context(|| format!("{:x} is not a class", self.address))?;
        let current = runtime.thread(context.session.thread.get()).ok();
        let statics = runtime
            .declared_fields(&ty)
            .iter()
            .filter(|it| it.is_static());
        let fields = runtime.instance_fields(&ty).iter().chain(statics);
        output.single("type", &TypeRow::new(runtime, &ty))?;
        output.single(
            "fields",
            &Fields(
                fields
                    .map(|it| FieldRow::new(runtime, it, None, current))
                    .collect(),
            ),
        )
    }
}

/// Show a method, from its record or an address in its code
#[derive(Args)]
pub struct DumpMethod {
    #[arg(value_parser = address)]
    address: u64,
}

#[derive(Serialize)]
struct MethodDetails {
    #[serde(flatten)]
    method: MethodRow,
    mt: Hex,
    module: Hex,
    #[serde(flatten)]
    source: Option<Rc<Source>>,
}

row!(MethodDetails, |it, f| {
    let facts = [
        ("Method Name:", it.method.name.to_string()),
        ("MethodDesc:", it.method.method.to_string()),
        ("MethodTable:", it.mt.to_string()),
        ("Module:", it.module.to_string()),
        ("mdToken:", format!("{:08x}", it.method.token)),
        ("Code Address:", or_blank(it.method.code)),
        (
            "Source:",
            or_blank(
                it.source
                    .as_ref()
                    .map(|it| format!("{} @ {}", it.file, it.line)),
            ),
        ),
    ];
    write_facts(f, &facts)
});

pub fn method(runtime: &Runtime, address: u64) -> Result<Rc<Method>> {
    (runtime
        .method_at(address)
        .or_else(|| runtime.method(address)))
    .with_context(|| format!("{address:x} is neither a method nor in one's code"))
}

impl DumpMethod {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let runtime = context.runtime()?;
        let method = method(runtime, self.address)?;
        let code = Some(self.address)
            .filter(|&it| it != method.address)
            .or(method.code());
        let details = MethodDetails {
            method: MethodRow::new(&method),
            mt: Hex(method.data.ty),
            module: Hex(method.data.module),
            source: code.and_then(|code| runtime.source(&method, code)),
        };
        output.single("method", &details)
    }
}
