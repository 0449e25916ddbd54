//! Writes BTF, the type information that the kernel wants for global functions, callbacks and some
//! maps, and in which it finds the script's lines.

use foldhash::HashMap;
use libbpf_rs::libbpf_sys as sys;

use super::{FunctionRef, Object};
use crate::asm::Linkage;

#[derive(Debug)]
pub struct Btf {
    types: Vec<u32>,
    count: u32,
    strings: Vec<u8>,
    string_offsets: HashMap<String, u32>,
}

/// What the kernel is told about the code of a run of functions.
#[derive(Debug, Default)]
pub struct CodeInfo {
    pub functions: Vec<sys::bpf_func_info>,
    pub lines: Vec<sys::bpf_line_info>,
}

impl Btf {
    pub const MAGIC_AND_VERSION: u32 = 0x01_eb9f;

    pub const INT: u32 = 1;
    const LONG: u32 = 2;
    const CHAR: u32 = 3;
    const VOID_POINTER: u32 = 4;

    pub fn new() -> Self {
        const SIGNED: u32 = 1 << 24;
        let mut btf = Self {
            types: Vec::new(),
            count: 0,
            strings: Vec::new(),
            string_offsets: HashMap::default(),
        };
        btf.string("");
        for (name, bytes) in [("int", 4), ("long", 8), ("char", 1)] {
            btf.add(name, sys::BTF_KIND_INT, 0, bytes, &[SIGNED | (8 * bytes)]);
        }
        btf.pointer(0);
        btf
    }

    pub fn string(&mut self, text: &str) -> u32 {
        if let Some(&offset) = self.string_offsets.get(text) {
            return offset;
        }
        let offset = self.strings.len() as u32;
        self.strings
            .extend(text.bytes().filter(|&byte| byte != 0).chain([0]));
        self.string_offsets.insert(text.into(), offset);
        offset
    }

    /// `count` and `size_or_type` mean what the kind says, as do the words that follow.
    pub fn add(
        &mut self,
        name: &str,
        kind: u32,
        count: u32,
        size_or_type: u32,
        rest: &[u32],
    ) -> u32 {
        let name = self.string(name);
        self.types.extend([name, kind << 24 | count, size_or_type]);
        self.types.extend(rest);
        self.count += 1;
        self.count
    }

    pub fn pointer(&mut self, target: u32) -> u32 {
        self.add("", sys::BTF_KIND_PTR, 0, target, &[])
    }

    pub fn array(&mut self, element: u32, length: u32) -> u32 {
        self.add("", sys::BTF_KIND_ARRAY, 0, 0, &[element, Self::INT, length])
    }

    pub fn bytes(&mut self, length: u32) -> u32 {
        self.array(Self::CHAR, length)
    }

    /// Describes functions that are laid out at these instructions.
    pub fn describe(
        &mut self,
        object: &Object,
        layout: &[(u32, FunctionRef)],
        with_lines: bool,
    ) -> CodeInfo {
        let mut info = CodeInfo::default();
        for &(start, reference) in layout {
            let function = object.function(reference);
            let ty = if function.section.is_some() {
                Self::VOID_POINTER
            } else {
                Self::LONG
            };
            let names = ["a", "b", "c", "d", "e"]
                .into_iter()
                .take(function.parameters);
            let parameters: Vec<u32> = names.flat_map(|name| [self.string(name), ty]).collect();
            let count = function.parameters as u32;
            let prototype = self.add("", sys::BTF_KIND_FUNC_PROTO, count, Self::LONG, &parameters);
            let linkage = u32::from(function.linkage == Linkage::Global);
            let type_id = self.add(
                &object.symbol(reference),
                sys::BTF_KIND_FUNC,
                linkage,
                prototype,
                &[],
            );
            info.functions.push(sys::bpf_func_info {
                insn_off: start,
                type_id,
            });
            if !with_lines {
                continue;
            }
            // The kernel wants a line for the first instruction of every function.
            let later = function
                .sites
                .iter()
                .map(|&(insn, _)| insn)
                .filter(|&insn| insn > 0);
            let mut previous = None;
            for insn in [0].into_iter().chain(later) {
                let line = function
                    .site_at(insn)
                    .and_then(|site| object.lines.of(site));
                let (file, number, column, text) = line.map_or(("", 0, 0, ""), |line| {
                    (line.file, line.number, line.column, line.text)
                });
                if previous.replace((file, number)) != Some((file, number)) {
                    info.lines.push(sys::bpf_line_info {
                        insn_off: start + insn,
                        file_name_off: self.string(file),
                        line_off: self.string(text),
                        line_col: number << 10 | column.min(1023),
                    });
                }
            }
        }
        info
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let (types, strings) = (4 * self.types.len() as u32, self.strings.len() as u32);
        let header = [Self::MAGIC_AND_VERSION, 24, 0, types, types, strings];
        let words = header
            .iter()
            .chain(&self.types)
            .flat_map(|word| word.to_le_bytes());
        words.chain(self.strings.iter().copied()).collect()
    }
}
