//! Objects, values and fields as the commands show them.

use std::fmt::{self, Display};
use std::rc::Rc;

use serde::Serialize;
use sonde_dotnet::heap::brief_type_name;

use crate::output::{Hex, Subject, grouped, row};
use crate::runtime::Runtime;
use crate::runtime::threads::Thread;
use crate::runtime::types::Field;
use crate::runtime::values::{Object, Value};

/// How much of a string a table shows.
pub const BRIEF: u32 = 80;
/// How much of a string is shown when it is what was asked for.
pub const WHOLE: u32 = 1 << 24;

#[derive(Serialize)]
#[serde(untagged)]
pub enum Shown {
    Null,
    Bool(bool),
    Integer(i128),
    Float(f64),
    /// An enum's member, or a pointer.
    Word(String),
    Text(String),
    /// An object, or a struct within one.
    Place {
        address: Hex,
        mt: Hex,
        #[serde(rename = "type")]
        ty: Rc<str>,
    },
    Missing {
        unreadable: bool,
    },
}

impl Shown {
    /// Of a string, at most `most` UTF-16 units, with `...` after them if it has more.
    pub fn new(runtime: &Runtime, value: Option<Value>, most: u32) -> Self {
        let place = |address, ty: &Rc<_>| Self::Place {
            address: Hex(address),
            ty: runtime.type_name(ty),
            mt: Hex(ty.address),
        };
        match value.map(|value| runtime.unboxed(value)) {
            None => Self::Missing { unreadable: true },
            Some(Value::Null) => Self::Null,
            Some(Value::Bool(truth)) => Self::Bool(truth),
            Some(Value::Char(unit)) => Self::Text(String::from_utf16_lossy(&[unit])),
            Some(Value::Integer(number)) => Self::Integer(number),
            Some(Value::Float(number)) if number.is_finite() => Self::Float(number),
            Some(Value::Float(number)) => Self::Word(number.to_string()),
            Some(Value::Pointer(address)) => Self::Word(Hex(address).to_string()),
            Some(Value::Enum(number, ty)) => {
                (runtime.enum_name(number, &ty)).map_or(Self::Integer(number), Self::Word)
            }
            Some(Value::Struct(address, ty)) => {
                match guid(runtime, address, &runtime.type_name(&ty)) {
                    Some(text) => Self::Word(text),
                    None => place(address, &ty),
                }
            }
            Some(Value::Object(object)) => match runtime.text(&object, most) {
                Some(text) => Self::Text(text + if object.length > most { "..." } else { "" }),
                None => place(object.address, &object.ty),
            },
        }
    }
}

fn guid(runtime: &Runtime, address: u64, ty: &str) -> Option<String> {
    let [a, b, c, d, e, f, g, h, rest @ ..]: [u8; 16] =
        (ty == "System.Guid").then(|| runtime.dump.get(address))??;
    let front = u64::from_be_bytes([d, c, b, a, f, e, h, g]);
    let digits = format!("{front:016x}{:016x}", u64::from_be_bytes(rest));
    Some(
        [0..8, 8..12, 12..16, 16..20, 20..32]
            .map(|part| &digits[part])
            .join("-"),
    )
}

impl Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&match self {
            Self::Null => "null".into(),
            Self::Bool(truth) => truth.to_string(),
            Self::Integer(number) => number.to_string(),
            Self::Float(number) => number.to_string(),
            Self::Word(word) => word.clone(),
            Self::Text(text) => format!("{text:?}"),
            Self::Place { address, ty, .. } => format!("{address} {ty}"),
            Self::Missing { .. } => "<no value>".into(),
        })
    }
}

/// One line for an object.
#[derive(Serialize)]
pub struct Brief {
    pub address: Hex,
    pub mt: Hex,
    pub size: u64,
    #[serde(rename = "type")]
    pub ty: Rc<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    /// The thread that it was found from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<u32>,
}

impl Brief {
    pub const HEADING: &str = "Address      MT                   Size Type";

    pub fn new(runtime: &Runtime, object: &Object) -> Self {
        Self {
            address: Hex(object.address),
            mt: Hex(object.ty.address),
            size: object.size(),
            ty: runtime.type_name(&object.ty),
            text: runtime.text(object, BRIEF),
            thread: None,
        }
    }

    /// Also for an object that is not in the dump.
    pub fn at(runtime: &Runtime, address: u64) -> Self {
        let unknown = || Self {
            address: Hex(address),
            mt: Hex(0),
            size: 0,
            ty: "<unknown>".into(),
            text: None,
            thread: None,
        };
        (runtime.object(address)).map_or_else(unknown, |it| Self::new(runtime, &it))
    }

    pub fn from(self, subject: Subject) -> Self {
        let thread = subject.thread;
        Self { thread, ..self }
    }

    /// Its address and type.
    pub fn title(&self) -> String {
        self.titled(&self.ty)
    }

    pub fn brief_title(&self) -> String {
        self.titled(&brief_type_name(&self.ty))
    }

    fn titled(&self, ty: &str) -> String {
        let text = self.text.as_ref().map(|text| format!(" {text:?}"));
        format!("{} {ty}{}", self.address, text.unwrap_or_default())
    }
}

row!(
    Brief,
    |it, f| {
        write!(
            f,
            "{} {} {:>12} {}",
            it.address,
            it.mt,
            grouped(it.size),
            it.ty
        )?;
        it.text.iter().try_for_each(|text| write!(f, " {text:?}"))?;
        writeln!(f)
    },
    Subject {
        object: Some(it.address.0),
        thread: it.thread
    }
);

#[derive(Serialize)]
pub struct FieldRow {
    name: String,
    #[serde(rename = "type")]
    ty: Rc<str>,
    mt: Hex,
    token: u32,
    offset: u64,
    storage: &'static str,
    /// Absent where there is no instance to have one.
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Shown>,
    /// Of a string or a box, whose value is shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    address: Option<Hex>,
}

impl FieldRow {
    pub fn write_all(f: &mut fmt::Formatter, fields: &[Self]) -> fmt::Result {
        const HEADING: &str =
            "MT           Field    Offset Type                           Attr     Name = Value";
        if !fields.is_empty() {
            writeln!(f, "Fields:\n{HEADING}")?;
        }
        fields.iter().try_for_each(|field| field.fmt(f))
    }

    /// `thread` is for a thread-static field.
    pub fn new(
        runtime: &Runtime,
        field: &Field,
        of: Option<&Value>,
        thread: Option<&Thread>,
    ) -> Self {
        let (storage, value) = match (field.is_static(), field.is_thread_static()) {
            (_, true) => ("thread", Some(runtime.static_value(field, thread))),
            (true, _) => ("static", Some(runtime.static_value(field, None))),
            _ => ("instance", of.map(|of| runtime.read(of, field))),
        };
        let target = value.clone().flatten().and_then(Value::object);
        let value = value.map(|value| Shown::new(runtime, value, BRIEF));
        let has_header = !field.is_static() && !matches!(of, Some(Value::Struct(..)));
        Self {
            name: field.name.clone(),
            ty: runtime.field_type_name(field),
            mt: Hex(field.data.ty),
            token: field.data.token,
            offset: u64::from(field.data.offset) + if has_header { 8 } else { 0 },
            storage,
            address: target
                .filter(|_| !matches!(value, Some(Shown::Place { .. })))
                .map(|it| Hex(it.address)),
            value,
        }
    }

    /// The instance fields of an object or a struct.
    pub fn all(runtime: &Runtime, of: &Value) -> Vec<Self> {
        let fields = of
            .body()
            .map(|(_, ty)| runtime.instance_fields(ty))
            .unwrap_or_default();
        fields
            .iter()
            .map(|field| Self::new(runtime, field, Some(of), None))
            .collect()
    }

    /// Its name and value.
    pub fn assignment(&self) -> String {
        match (&self.value, self.address) {
            (None, _) => self.name.clone(),
            (Some(value), None) => format!("{} = {value}", self.name),
            (Some(value), Some(address)) => format!("{} = {address} {value}", self.name),
        }
    }
}

row!(FieldRow, |it, f| {
    let FieldRow {
        mt,
        token,
        offset,
        storage,
        ..
    } = it;
    let ty = match it
        .ty
        .char_indices()
        .nth_back(26)
        .filter(|_| it.ty.chars().count() > 30)
    {
        Some((at, _)) => format!("...{}", &it.ty[at..]),
        None => it.ty.to_string(),
    };
    writeln!(
        f,
        "{mt} {token:08x} {offset:6x} {ty:30} {storage:8} {}",
        it.assignment()
    )
});
