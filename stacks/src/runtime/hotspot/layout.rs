//! Where HotSpot keeps things, from the tables that it exports for debuggers.

use foldhash::HashMap;

use crate::runtime::Inspector;
use crate::unwind::Refusal;

/// What the exported tables do not say.
struct Version {
    major: u64,
    /// Compressed numbers use no byte below this.
    lowest_byte: u32,
}

const VERSIONS: &[Version] = &[
    Version {
        major: 11,
        lowest_byte: 0,
    },
    Version {
        major: 17,
        lowest_byte: 0,
    },
    Version {
        major: 21,
        lowest_byte: 1,
    },
    Version {
        major: 25,
        lowest_byte: 1,
    },
];

const MOST_ENTRIES: u64 = 4096;

/// Offsets and statics' addresses as `Type::field`, and sizes as `Type`.
struct Tables(HashMap<String, u64>);

/// How a compiled method's record leads to one of its parts.
#[derive(Debug, Clone, Copy)]
pub enum Part {
    /// A field holds the address.
    Pointer(u64),
    /// A field holds the distance from the record.
    Within(u64),
    /// One field holds an address, and another the distance from it.
    Beside(u64, u64),
}

impl Part {
    pub fn of(self, process: &Inspector, blob: u64) -> Option<u64> {
        match self {
            Self::Pointer(field) => process.pointer(blob + field),
            Self::Within(field) => Some(blob + process.u32(blob + field)?),
            Self::Beside(base, field) => {
                Some(process.pointer(blob + base)? + process.u32(blob + field)?)
            }
        }
    }
}

pub struct Layout {
    pub lowest_byte: u32,
    pub cache: CacheLayout,
    pub blob: BlobLayout,
    pub method: MethodLayout,
}

pub struct CacheLayout {
    /// The addresses of two static pointers.
    pub heaps: u64,
    pub interpreter: u64,
    pub array_length: u64,
    pub array_data: u64,
    pub heap_start: u64,
    pub heap_end: u64,
    pub segment_map: u64,
    pub segment_shift: u64,
    pub block_size: u64,
    pub queue_start: u64,
    pub queue_length: u64,
}

pub struct BlobLayout {
    pub name: u64,
    pub size: u64,
    pub frame_words: u64,
    pub frame_complete: u64,
    pub code: Part,
    pub method: u64,
    pub compile_id: u64,
    pub original_pc: u64,
    pub deoptimisers: [Part; 2],
    pub descriptors: [Part; 2],
    pub descriptor_size: u64,
    pub scopes: Part,
    pub metadata: Part,
}

pub struct MethodLayout {
    pub constant_part: u64,
    pub pool: u64,
    pub flags: u64,
    pub code_size: u64,
    pub name_index: u64,
    pub bytecode: u64,
    pub pool_entries: u64,
    pub holder: u64,
    pub class_name: u64,
    /// In the pool, or else in the class.
    pub file_index: Result<u64, u64>,
    pub symbol_length: u64,
    pub symbol_text: u64,
}

impl Layout {
    pub fn read(process: &Inspector) -> Result<Self, Refusal> {
        let tables = Tables::read(process).ok_or(Refusal::NotRunning)?;
        let major = tables
            .get("Abstract_VM_Version::_vm_major_version")
            .and_then(|address| process.u32(address))
            .filter(|&major| major > 0)
            .ok_or(Refusal::NotRunning)?;
        let version = VERSIONS.iter().find(|version| version.major == major);
        // Java 8's machine calls itself 25, and has one heap of code.
        let is_old = tables.get("CodeCache::_heap").is_some();
        version
            .and_then(|version| Self::new(&tables, version))
            .ok_or_else(|| Refusal::Unknown(format!("Java {}", if is_old { 8 } else { major })))
    }

    fn new(tables: &Tables, version: &Version) -> Option<Self> {
        let get = |name: &str| tables.get(name);
        let either = |first, second| get(first).or_else(|| get(second));
        let space = |field, bound| Some(get(field)? + get(bound)?);
        let cache = CacheLayout {
            heaps: get("CodeCache::_heaps")?,
            interpreter: get("AbstractInterpreter::_code")?,
            array_length: either("GrowableArrayBase::_len", "GenericGrowableArray::_len")?,
            array_data: get("GrowableArray<int>::_data")?,
            heap_start: space("CodeHeap::_memory", "VirtualSpace::_low_boundary")?,
            heap_end: space("CodeHeap::_memory", "VirtualSpace::_high_boundary")?,
            segment_map: space("CodeHeap::_segmap", "VirtualSpace::_low_boundary")?,
            segment_shift: get("CodeHeap::_log2_segment_size")?,
            block_size: get("HeapBlock")?,
            queue_start: get("StubQueue::_stub_buffer")?,
            queue_length: get("StubQueue::_buffer_limit")?,
        };
        let pointer = |name| get(name).map(Part::Pointer);
        let within = |name| get(name).map(Part::Within);
        let beside = |base, name| Some(Part::Beside(get(base)?, get(name)?));
        let immutable = |name| beside("nmethod::_immutable_data", name);
        let blob = BlobLayout {
            name: get("CodeBlob::_name")?,
            size: get("CodeBlob::_size")?,
            frame_words: get("CodeBlob::_frame_size")?,
            frame_complete: get("CodeBlob::_frame_complete_offset")?,
            code: pointer("CodeBlob::_code_begin").or(within("CodeBlob::_code_offset"))?,
            method: either("CompiledMethod::_method", "nmethod::_method")?,
            compile_id: get("nmethod::_compile_id")?,
            original_pc: get("nmethod::_orig_pc_offset")?,
            deoptimisers: [
                pointer("CompiledMethod::_deopt_handler_begin")
                    .or(within("nmethod::_deopt_handler_offset"))?,
                pointer("CompiledMethod::_deopt_mh_handler_begin")
                    .or(within("nmethod::_deopt_mh_handler_offset"))?,
            ],
            descriptors: [
                immutable("nmethod::_scopes_pcs_offset")
                    .or(within("nmethod::_scopes_pcs_offset"))?,
                immutable("nmethod::_scopes_data_offset")
                    .or(within("nmethod::_dependencies_offset"))?,
            ],
            descriptor_size: get("PcDesc").filter(|&size| size >= 8)?,
            scopes: pointer("CompiledMethod::_scopes_data_begin")
                .or(immutable("nmethod::_scopes_data_offset"))?,
            metadata: beside("CodeBlob::_mutable_data", "CodeBlob::_relocation_size")
                .or(within("nmethod::_metadata_offset"))?,
        };
        let method = MethodLayout {
            constant_part: get("Method::_constMethod")?,
            pool: get("ConstMethod::_constants")?,
            flags: either("ConstMethod::_flags", "ConstMethod::_flags._flags")?,
            code_size: get("ConstMethod::_code_size")?,
            name_index: get("ConstMethod::_name_index")?,
            bytecode: get("ConstMethod")?,
            pool_entries: get("ConstantPool")?,
            holder: get("ConstantPool::_pool_holder")?,
            class_name: get("Klass::_name")?,
            file_index: (get("ConstantPool::_source_file_name_index").map(Ok))
                .or(get("InstanceKlass::_source_file_name_index").map(Err))?,
            symbol_length: get("Symbol::_length")?,
            symbol_text: get("Symbol::_body")?,
        };
        Some(Self {
            lowest_byte: version.lowest_byte,
            cache,
            blob,
            method,
        })
    }
}

impl Tables {
    fn read(process: &Inspector) -> Option<Self> {
        let export = |name: &str| process.pointer(process.target.host.symbol(name)?);
        let column = |name: &str| process.u16(process.target.host.symbol(name)?);
        let text = |address| process.text(process.pointer(address)?);
        let rows = |table: &str| {
            let start = export(&format!("gHotSpotVM{table}s"))?;
            let stride = column(&format!("gHotSpotVM{table}EntryArrayStride"))?;
            let name = column(&format!("gHotSpotVM{table}EntryTypeNameOffset"))?;
            let rows = (0..MOST_ENTRIES).map(move |index| start + index * stride);
            Some(rows.map_while(move |row| Some((row, text(row + name)?))))
        };
        let [field, is_static, offset, address] = ["FieldName", "IsStatic", "Offset", "Address"]
            .map(|name| column(&format!("gHotSpotVMStructEntry{name}Offset")));
        let size = column("gHotSpotVMTypeEntrySizeOffset")?;
        let mut all = HashMap::default();
        for (row, owner) in rows("Struct")? {
            let value = match process.u32(row + is_static?)? {
                0 => process.u32(row + offset?),
                _ => process.pointer(row + address?),
            };
            let name = format!("{owner}::{}", text(row + field?)?);
            all.extend(value.map(|value| (name, value)));
        }
        for (row, name) in rows("Type")? {
            all.insert(name, process.u32(row + size)?);
        }
        Some(Self(all))
    }

    fn get(&self, name: &str) -> Option<u64> {
        self.0.get(name).copied()
    }
}
