//! Ids and offsets in the kernel's own BTF, for code that is generated to run in it.

use libbpf_rs::libbpf_sys as sys;

use super::Btf;

/// Whether something has already paid for reading them.
pub fn are_read() -> bool {
    super::raw::KERNEL.get().is_some()
}

/// Whether they can be had without copying the BTF from the kernel.
pub fn are_cheap() -> bool {
    Btf::kernel_if_cheap().is_some()
}

/// As [`field_offset`], unless that would mean copying the BTF from the kernel.
pub fn cheap_field_offset(structure: &str, path: &str) -> Option<u32> {
    are_cheap().then(|| field_offset(structure, path))?
}

pub fn function_id(name: &str) -> Option<u32> {
    Btf::kernel()?.find(sys::BTF_KIND_FUNC, name)
}

/// `name` is without its keyword.
pub fn struct_id(name: &str) -> Option<u32> {
    Btf::kernel()?.find(sys::BTF_KIND_STRUCT, name)
}

pub fn typedef_id(name: &str) -> Option<u32> {
    Btf::kernel()?.find(sys::BTF_KIND_TYPEDEF, name)
}

pub fn struct_size(name: &str) -> Option<u32> {
    Some(Btf::kernel()?.entry(struct_id(name)?)?.size_or_type)
}

/// In bytes. `path` may lead through embedded structs: `thread_info.status`.
pub fn field_offset(structure: &str, path: &str) -> Option<u32> {
    let btf = Btf::kernel()?;
    let step = |(id, offset), name| member(btf, id, name).map(|(id, more)| (id, offset + more));
    let (_, bits) = path.split('.').try_fold((struct_id(structure)?, 0), step)?;
    Some(bits / 8)
}

/// A member's type and offset in bits, also if it is inside an anonymous member.
fn member(btf: &Btf, id: u32, name: &str) -> Option<(u32, u32)> {
    let is_composite = |kind| matches!(kind, sys::BTF_KIND_STRUCT | sys::BTF_KIND_UNION);
    let entry = btf.resolve(id).filter(|entry| is_composite(entry.kind))?;
    entry
        .members()
        .find_map(|(its_name, id, bit, _)| match its_name {
            "" => member(btf, id, name).map(|(id, more)| (id, bit + more)),
            _ => (its_name == name).then_some((id, bit)),
        })
}

/// How many arguments a function has, if each is one word and all are in registers.
pub fn argument_words(function: u32) -> Option<u32> {
    let btf = Btf::kernel()?;
    let parameters = btf
        .entry(btf.entry(function)?.size_or_type)?
        .words
        .chunks_exact(2);
    let is_word = |parameter: &[u32]| {
        btf.resolve(parameter[1]).is_some_and(|ty| match ty.kind {
            sys::BTF_KIND_INT | sys::BTF_KIND_ENUM | sys::BTF_KIND_ENUM64 => ty.size_or_type <= 8,
            kind => kind == sys::BTF_KIND_PTR,
        })
    };
    let count = parameters.len();
    (count <= crate::arch::ARGUMENTS.len() && parameters.into_iter().all(is_word))
        .then_some(count as u32)
}
