//! C's own types on 64-bit Linux, and the typedefs that the kernel and libc agree on.

use std::sync::Arc;

use crate::types::{Int, Type};

pub fn is_type_word(word: &str) -> bool {
    matches!(
        word,
        "void"
            | "_Bool"
            | "char"
            | "short"
            | "int"
            | "long"
            | "signed"
            | "__signed"
            | "__signed__"
            | "unsigned"
            | "float"
            | "double"
            | "__int128"
    )
}

/// The type and alignment that keywords such as `unsigned long` name. The language has no
/// floating point and no 128-bit integers, so those are arrays of their bits.
pub fn arithmetic_type(words: &[&str]) -> Option<(Type, u32)> {
    let signed = !words.contains(&"unsigned");
    let mut rest: Vec<_> = words
        .iter()
        .copied()
        .filter(|word| !word.contains("signed"))
        .collect();
    rest.sort_unstable();
    let bytes = match rest[..] {
        _ if words.is_empty() || !words.iter().all(|word| is_type_word(word)) => return None,
        ["void"] => return Some((Type::Void, 1)),
        ["_Bool"] => return Some((Type::Bool, 1)),
        ["float"] => return Some((Type::float(4), 4)),
        ["double"] => return Some((Type::float(8), 8)),
        ["double", "long"] | ["__int128"] => {
            return Some((Type::Array(Arc::new(Type::U64), 2), 16));
        }
        ["char"] => 1,
        ["short"] | ["int", "short"] => 2,
        [] | ["int"] => 4,
        ["long"] | ["int", "long"] | ["long", "long"] | ["int", "long", "long"] => 8,
        _ => return None,
    };
    Some((Type::Int(Int::new(bytes, signed)), bytes.into()))
}

pub fn typedef(name: &str) -> Option<(Type, u32)> {
    let spelling: &[&str] = match name {
        "bool" => &["_Bool"],
        "int8_t" | "s8" | "__s8" => &["char"],
        "uint8_t" | "u8" | "__u8" | "u_char" | "u_int8_t" => &["unsigned", "char"],
        "int16_t" | "s16" | "__s16" => &["short"],
        "uint16_t" | "u16" | "__u16" | "__be16" | "__le16" | "__sum16" | "u_short"
        | "u_int16_t" | "sa_family_t" | "in_port_t" => &["unsigned", "short"],
        "int32_t" | "s32" | "__s32" | "pid_t" | "clockid_t" | "key_t" => &["int"],
        "uint32_t" | "u32" | "__u32" | "__be32" | "__le32" | "__wsum" | "u_int" | "u_int32_t"
        | "uid_t" | "gid_t" | "mode_t" | "socklen_t" | "in_addr_t" => &["unsigned"],
        "int64_t" | "s64" | "__s64" | "ssize_t" | "off_t" | "loff_t" | "intptr_t" | "ptrdiff_t"
        | "intmax_t" => &["long"],
        "uint64_t" | "u64" | "__u64" | "__be64" | "__le64" | "__aligned_u64" | "u_long"
        | "u_int64_t" | "size_t" | "uintptr_t" | "uintmax_t" => &["unsigned", "long"],
        "__int128_t" | "__uint128_t" => &["__int128"],
        _ => return None,
    };
    arithmetic_type(spelling)
}
