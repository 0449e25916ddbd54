//! One object, array or struct in detail.

use std::rc::Rc;

use anyhow::{Context as _, Result};
use clap::Args;
use serde::Serialize;

use super::address;
use super::shown::{BRIEF, Brief, FieldRow, Shown, WHOLE};
use crate::output::{Hex, Output, Subject, or_blank, row};
use crate::runtime::locks::thin_lock;
use crate::runtime::values::Value;
use crate::session::Context;

/// Show an object's fields
#[derive(Args)]
pub struct DumpObject {
    #[arg(value_parser = address)]
    addresses: Vec<u64>,
    /// Leave out the fields
    #[arg(long)]
    nofields: bool,
}

#[derive(Serialize)]
struct Details {
    #[serde(flatten)]
    object: Brief,
    class: Hex,
    file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    length: Option<u32>,
    /// The number of the thread that holds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    thin_lock: Option<usize>,
    fields: Vec<FieldRow>,
}

row!(
    Details,
    |it, f| {
        let Brief {
            address,
            mt,
            size,
            ty,
            text,
            ..
        } = &it.object;
        let lines = [
            ("Name:", ty.to_string()),
            ("Address:", address.to_string()),
            ("MethodTable:", mt.to_string()),
            ("EEClass:", it.class.to_string()),
            ("Size:", format!("{size}({size:#x}) bytes")),
            ("File:", or_blank(it.file.as_ref())),
            ("Length:", or_blank(it.length)),
            (
                "String:",
                or_blank(text.as_ref().map(|text| format!("{text:?}"))),
            ),
            (
                "ThinLock:",
                or_blank(it.thin_lock.map(|it| format!("held by thread {it}"))),
            ),
        ];
        super::types::write_facts(f, &lines)?;
        FieldRow::write_all(f, &it.fields)
    },
    it.object.subject()
);

impl DumpObject {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let (runtime, objects) = (context.runtime()?, context.objects(&self.addresses)?);
        let current = runtime.thread(context.session.thread.get()).ok();
        output.list("objects", "")?;
        for (place, found) in objects.enumerate() {
            let (subject, object) = found?;
            let mut fields = Vec::new();
            if !self.nofields && object.ty.data.component_size == 0 {
                fields = FieldRow::all(runtime, &Value::from(&object));
                let statics = runtime
                    .declared_fields(&object.ty)
                    .iter()
                    .filter(|it| it.is_static());
                fields.extend(statics.map(|field| FieldRow::new(runtime, field, None, current)));
            }
            let header = runtime.dump.word(object.address.wrapping_sub(8));
            if place > 0 {
                output.note("")?;
            }
            output.row(&Details {
                object: Brief {
                    text: runtime.text(&object, WHOLE),
                    ..Brief::new(runtime, &object).from(subject)
                },
                class: Hex(object.ty.data.class),
                file: runtime
                    .module(object.ty.data.module)
                    .and_then(|it| it.path.clone()),
                length: (object.ty.data.component_size != 0).then_some(object.length),
                thin_lock: header
                    .and_then(thin_lock)
                    .and_then(|it| runtime.thread_with_id(it.0)?.number),
                fields,
            })?;
        }
        Ok(())
    }
}

/// Show the elements of an array or a List
#[derive(Args)]
pub struct DumpArray {
    #[arg(value_parser = address)]
    addresses: Vec<u64>,
    /// The first index to show
    #[arg(long, default_value_t = 0, value_name = "INDEX")]
    start: u32,
    /// How many to show
    #[arg(long, value_name = "COUNT")]
    length: Option<u32>,
    /// Show each element's fields
    #[arg(long)]
    details: bool,
}

#[derive(Serialize)]
struct Element {
    index: u32,
    value: Shown,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    fields: Vec<FieldRow>,
    #[serde(skip)]
    subject: Subject,
}

row!(
    Element,
    |it, f| {
        writeln!(f, "[{}] {}", it.index, it.value)?;
        (it.fields.iter()).try_for_each(|field| writeln!(f, "    {}", field.assignment()))
    },
    it.subject
);

impl DumpArray {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let (runtime, objects) = (context.runtime()?, context.objects(&self.addresses)?);
        output.list("elements", "")?;
        for found in objects {
            let (subject, object) = found?;
            let title = Brief::new(runtime, &object).title();
            let (array, count) =
                (runtime.sequence(&object)).with_context(|| format!("{title} is not an array"))?;
            output.note(format_args!("{title}, length {count}"))?;
            for index in (self.start..count).take(self.length.unwrap_or(count) as usize) {
                let value = runtime.element(&array, index);
                let detailed = value.as_ref().filter(|_| self.details);
                output.row(&Element {
                    index,
                    fields: detailed
                        .map(|it| FieldRow::all(runtime, it))
                        .unwrap_or_default(),
                    subject: (value.clone().and_then(Value::object))
                        .map_or(Subject::default(), |it| subject.with(it.address)),
                    value: Shown::new(runtime, value, BRIEF),
                })?;
            }
        }
        Ok(())
    }
}

/// Show the fields of a struct
#[derive(Args)]
pub struct DumpStruct {
    /// Its type's method table
    #[arg(value_parser = address)]
    mt: u64,
    #[arg(value_parser = address)]
    address: u64,
}

#[derive(Serialize)]
struct Struct {
    #[serde(rename = "type")]
    ty: Rc<str>,
    fields: Vec<FieldRow>,
}

row!(Struct, |it, f| {
    super::types::write_facts(f, &[("Name:", it.ty.to_string())])?;
    FieldRow::write_all(f, &it.fields)
});

impl DumpStruct {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let runtime = context.runtime()?;
        let ty = super::types::method_table(runtime, self.mt)?;
        let name = runtime.type_name(&ty);
        let fields = FieldRow::all(runtime, &Value::Struct(self.address, ty));
        output.single("struct", &Struct { ty: name, fields })
    }
}
