//! The fields of an event, as the numbers and text that a script reads.

use std::io::Write;

use sonde_dotnet::ipc::SAMPLE_PROVIDER;
use sonde_dotnet::manifest::is_throw;
use sonde_dotnet::nettrace::{Event, EventType, Field, FieldType, Value};
use sonde_dsl::ir::FieldPart;
use sonde_dsl::probe::DotnetEvents;
use sonde_dsl::types::DynamicKind;

use super::endpoint;

/// From 1601 to 1970, in the units of [`Value::Time`].
const UNIX_EPOCH: i64 = 116_444_736_000_000_000;

/// Where a name leads, in one type of event.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Path {
    Missing,
    /// The position of a field, then positions in the objects and arrays inside it.
    Payload(usize, Vec<usize>),
    /// The position of a socket's address.
    Endpoint(usize),
    /// An index of [`DotnetEvents::ACTIVITY_FIELDS`].
    Activity(usize),
    /// An index of [`DotnetEvents::SAMPLE_FIELDS`], or 0 for [`DotnetEvents::RETHROW_FIELD`].
    Derived(usize),
}

impl Path {
    pub fn to(name: &str, ty: &EventType) -> Self {
        let among = |names: [&str; 2]| names.iter().position(|own| *own == name);
        let of_sample =
            among(DotnetEvents::SAMPLE_FIELDS).filter(|_| ty.provider == SAMPLE_PROVIDER);
        let is_rethrow = name == DotnetEvents::RETHROW_FIELD && is_throw(&ty.provider, ty.id);
        let is_endpoint = (&*ty.provider, name) == (endpoint::PROVIDER, endpoint::FIELD);
        let endpoint = ty.field_index(name).filter(|_| is_endpoint);
        (endpoint.map(Self::Endpoint))
            .or(Self::in_payload(name, &ty.fields))
            .or(among(DotnetEvents::ACTIVITY_FIELDS).map(Self::Activity))
            .or(of_sample.or(is_rethrow.then_some(0)).map(Self::Derived))
            .unwrap_or(Self::Missing)
    }

    fn in_payload(name: &str, fields: &[Field]) -> Option<Self> {
        fn find<'a>(fields: &'a [Field], name: &str) -> Option<(usize, &'a FieldType)> {
            let index = fields.iter().position(|field| field.name == name)?;
            Some((index, &fields[index].ty))
        }
        let mut steps = name.split('.');
        let (first, mut ty) = find(fields, steps.next()?)?;
        let mut rest = Vec::new();
        for step in steps {
            let (index, inner) = match ty {
                FieldType::Struct(fields) => find(fields, step)?,
                FieldType::Array(element, _) => (step.parse().ok()?, &**element),
                _ => return None,
            };
            rest.push(index);
            ty = inner;
        }
        Some(Self::Payload(first, rest))
    }

    /// `derived` holds the values that sonde adds to the event.
    #[inline]
    pub fn follow<'a>(&self, event: &Event<'a>, derived: [u64; 2]) -> Option<Value<'a>> {
        match *self {
            Self::Missing => None,
            Self::Endpoint(index) => event.value_at(index),
            Self::Payload(first, ref rest) => {
                (rest.iter()).try_fold(event.value_at(first)?, |value, &index| match value {
                    Value::Struct(mut values) => Some(values.nth(index)?.1),
                    Value::Array(mut elements) => elements.nth(index),
                    _ => None,
                })
            }
            Self::Activity(index) => {
                let id = [event.activity, event.related_activity][index];
                (id != [0; 16]).then_some(Value::Guid(id))
            }
            Self::Derived(index) => Some(Value::UInt(derived[index])),
        }
    }
}

#[inline]
pub fn word(value: Value<'_>, part: FieldPart) -> u64 {
    match (part, value) {
        (FieldPart::Kind, _) => kind(value) as u64,
        (FieldPart::Number, Value::Float(number)) => number.round() as i64 as u64,
        (FieldPart::Number, Value::Time(time)) => unix_nanoseconds(time) as u64,
        (FieldPart::Number, _) => value.as_u64().unwrap_or(0),
        (FieldPart::Excess, Value::Float(number)) => {
            let scale = (1u64 << FieldPart::EXCESS_BITS) as f64;
            ((number - number.round()) * scale).round() as i64 as u64
        }
        (FieldPart::Excess, _) => 0,
    }
}

fn unix_nanoseconds(time: i64) -> i64 {
    time.saturating_sub(UNIX_EPOCH).saturating_mul(100)
}

fn kind(value: Value<'_>) -> DynamicKind {
    match value {
        Value::Float(number) if !number.is_finite() => DynamicKind::Text,
        Value::Char(_) | Value::Text(_) | Value::Guid(_) => DynamicKind::Text,
        Value::Struct(_) | Value::Array(_) => DynamicKind::Composite,
        _ => DynamicKind::Literal,
    }
}

#[inline]
pub fn write_text(value: Value<'_>, out: &mut Vec<u8>) {
    let mut digits = itoa::Buffer::new();
    match value {
        Value::Text(text) => text.append_to(out),
        Value::Int(number) => out.extend(digits.format(number).as_bytes()),
        Value::UInt(number) => out.extend(digits.format(number).as_bytes()),
        Value::Time(time) => out.extend(digits.format(unix_nanoseconds(time)).as_bytes()),
        // What came from a `float` has no more digits than one.
        Value::Float(number) if f64::from(number as f32) == number && number.fract() != 0.0 => {
            let _ = write!(out, "{}", number as f32);
        }
        Value::Struct(values) => write_object(values, out),
        Value::Array(elements) => {
            out.push(b'[');
            for (index, element) in elements.enumerate() {
                out.extend((index > 0).then_some(b','));
                write_json(element, out);
            }
            out.push(b']');
        }
        _ => _ = write!(out, "{value}"),
    }
}

pub fn write_object<'a>(values: impl Iterator<Item = (&'a Field, Value<'a>)>, out: &mut Vec<u8>) {
    out.push(b'{');
    for (index, (field, value)) in values.enumerate() {
        out.extend((index > 0).then_some(b','));
        let _ = serde_json::to_writer(&mut *out, &field.name);
        out.push(b':');
        write_json(value, out);
    }
    out.push(b'}');
}

fn write_json(value: Value<'_>, out: &mut Vec<u8>) {
    match kind(value) {
        DynamicKind::Text => _ = serde_json::to_writer(out, &value.to_string()),
        _ => write_text(value, out),
    }
}
