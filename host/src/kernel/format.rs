//! A tracepoint's `format` file: its fields, and their types.

use std::sync::Arc;

use sonde_dsl::types::{Forward, Int, Type};

use crate::btf::KernelTypes;
use crate::layout::integer;

#[derive(Debug, PartialEq, Eq)]
pub struct Field<'a> {
    /// As the file has it: `char comm[16]`.
    pub declaration: &'a str,
    pub name: &'a str,
    /// The declaration's text before the name.
    pub type_name: &'a str,
    pub offset: u32,
    pub size: u32,
    pub signed: bool,
}

pub fn fields(format: &str) -> impl Iterator<Item = Field<'_>> {
    format.lines().filter_map(Field::parse)
}

impl<'a> Field<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let mut values = line.split(';').map(|item| item.trim().split_once(':'));
        let mut value = |key| {
            values
                .next()?
                .filter(|pair| pair.0 == key)
                .map(|pair| pair.1)
        };
        let declaration = value("field")?;
        let declarator = match declaration.ends_with(']') {
            true => &declaration[..declaration.find('[')?],
            false => declaration,
        };
        let type_name = declarator.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_');
        Some(Self {
            declaration,
            name: &declarator[type_name.len()..],
            type_name: type_name.trim(),
            offset: value("offset")?.parse().ok()?,
            size: value("size")?.parse().ok()?,
            signed: value("signed")? == "1",
        })
    }

    /// Every record starts with the same few fields.
    pub fn is_common(&self) -> bool {
        self.offset < 8
    }

    /// The field's type in a record.
    pub fn stored_type(&self, types: &KernelTypes) -> Type {
        let declared = c_type(self.type_name, types);
        if self.declaration.ends_with(']') {
            let element = declared
                .filter(|ty| ty.size() != 0)
                .unwrap_or(Type::Int(Int::U8));
            let length = self.size / element.size();
            return Type::Array(Arc::new(element), length);
        }
        let declared = declared.filter(|ty| ty.size() == self.size);
        declared.unwrap_or_else(|| integer(self.size, self.signed))
    }
}

/// The type that a declaration names. Most need no BTF, which takes milliseconds to read.
pub fn c_type(name: &str, types: &KernelTypes) -> Option<Type> {
    let words = name.split([' ', '*']);
    let words = words.filter(|word| !["", "const", "volatile", "__user"].contains(word));
    let base = words.collect::<Vec<_>>().join(" ");
    let Some(more_pointers) = name.matches('*').count().checked_sub(1) else {
        return well_known(&base).or_else(|| types.find_type(&base, None));
    };
    let forward = |name| Type::Forward(Arc::new(Forward { name, key: None }));
    let target = if base.starts_with("struct ") || base.starts_with("union ") {
        forward(base)
    } else {
        match well_known(&base).or_else(|| types.find_type(&base, None)) {
            Some(Type::Struct(found)) if !found.name.is_empty() => forward(found.name.clone()),
            other => other.unwrap_or(Type::Void),
        }
    };
    Some((0..=more_pointers).fold(target, |ty, _| ty.pointer_to()))
}

/// Types that are the same in every 64-bit kernel.
fn well_known(name: &str) -> Option<Type> {
    Some(Type::Int(match name.trim_start_matches("__") {
        "void" => return Some(Type::Void),
        "bool" => return Some(Type::Bool),
        "char" | "signed char" | "s8" | "int8_t" => Int::I8,
        "unsigned char" | "u8" | "uint8_t" => Int::U8,
        "short" | "s16" | "int16_t" => Int::I16,
        "unsigned short" | "u16" | "uint16_t" | "umode_t" => Int::U16,
        "int" | "s32" | "int32_t" | "pid_t" | "clockid_t" | "timer_t" | "key_t" | "mqd_t" => {
            Int::I32
        }
        "unsigned" | "unsigned int" | "u32" | "uint32_t" => Int::U32,
        "uid_t" | "gid_t" | "dev_t" | "gfp_t" => Int::U32,
        "long" | "long long" | "s64" | "int64_t" | "ssize_t" | "off_t" | "loff_t" => Int::I64,
        "unsigned long" | "unsigned long long" | "u64" | "uint64_t" => Int::U64,
        "size_t" | "sector_t" | "ino_t" => Int::U64,
        _ => return None,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_have_their_declared_types() {
        let format = "name: x\nformat:\n\
            \tfield:char comm[TASK_COMM_LEN];\toffset:8;\tsize:16;\tsigned:0;\n\
            \tfield:__u8 saddr[sizeof(struct sockaddr_in6)];\toffset:24;\tsize:28;\tsigned:0;\n\
            \tfield:const char *const * argv;\toffset:56;\tsize:8;\tsigned:0;\n\
            \tfield:struct file* file;\toffset:64;\tsize:8;\tsigned:0;\n\
            \tfield:pid_t pid;\toffset:72;\tsize:4;\tsigned:1;\n\nprint fmt: \"a:b;\"";
        let types = KernelTypes::default();
        let show = |field: Field<'_>| format!("{}: {}", field.name, field.stored_type(&types));
        let expected = [
            "comm: int8[16]",
            "saddr: uint8[28]",
            "argv: int8 * *",
            "file: struct file *",
            "pid: int32",
        ];
        assert_eq!(fields(format).map(show).collect::<Vec<_>>(), expected);
    }
}
