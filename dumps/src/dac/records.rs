//! The structures that the DAC fills in, as its dacprivate.h and sospriv.idl lay them out.

use crate::record::records;

records! {
    ThreadStore {
        count: u32, unstarted: u32, background: u32, pending: u32, dead: u32,
        first: u64, finalizer: u64, _gc: u64, _host: u32,
    }
    ThreadData {
        managed_id: u32, os_id: u32, state: u32, cooperative: u32, allocation: [u64; 2],
        _context: u64, _domain: u64, _frame: u64, _locks: u32, first_nested_exception: u64,
        _teb: u64, _fiber: u64, last_thrown_handle: u64, next: u64,
    }
    ModuleData {
        _address: u64, file: u64, base: u64, metadata: u64, metadata_size: u64, assembly: u64,
        is_dynamic: u32, _is_file: u32, _class_index: u64, _id: u64, _flags: u32, _maps: [u64; 7],
        loader_allocator: u64, _thunks: u64, index: u64,
    }
    TypeData {
        is_free: u32, module: u64, class: u64, parent: u64, interfaces: u16, methods: u16,
        slots: u16, _virtuals: u16, base_size: u32, component_size: u32, token: u32,
        attributes: u32, _is_shared: u32, has_dynamic_statics: u32, has_pointers: u32,
    }
    FieldCounts { instance: u16, statics: u16, thread_statics: u16, first: u64, _context: u32 }
    FieldData {
        kind: u32, _declared_kind: u32, ty: u64, _type_module: u64, _type_token: u32, token: u32,
        _owner: u64, offset: u32, is_thread_static: u32, _is_context_static: u32, is_static: u32,
        _next: u64,
    }
    Collectible { allocator_handle: u64, is_collectible: u32 }
    MethodData {
        has_code: u32, _is_dynamic: u32, _slot: u16, code: u64, _code_slot: u64, _method: u64,
        ty: u64, module: u64, token: u32, _rest: [u64; 11],
    }
    ObjectData {
        _ty: u64, _kind: u32, _size: u64, element_type: u64, element_kind: u32, _rank: u32,
        _counts: [u64; 2], _rest: [u64; 5],
    }
    ExceptionData {
        message: u64, inner: u64, trace: u64, _buckets: u64, _trace_text: u64,
        remote_trace_text: u64, hresult: u32, _code: u32,
    }
    /// Where a module's statics are, before .NET 9.
    ModuleStatics { _owner: [u64; 4], references: u64, numbers: u64 }
    KnownTypes { _array: u64, string: u64, _object: u64, _exception: u64, _free: u64 }
    GcData { is_server: u32, is_valid: u32, heaps: u32, _oldest: u32 }
    Generation { first_segment: u64, start: u64, allocation: [u64; 2] }
    HeapData {
        _address: u64, allocated: u64, _background: [u64; 7], _generations: [u64; 16],
        ephemeral_segment: u64, _finalization: [u64; 7], bounds: [u64; 2], _cards: u64,
    }
    SegmentData {
        _address: u64, allocated: u64, committed: u64, _reserved: u64, _used: u64, start: u64,
        next: u64, _heap: u64, _mark: u64, flags: u64, _background: u64,
    }
    SyncBlockData {
        object: u64, is_free: u32, address: u64, _com: u32, held: u32, recursion: u32,
        owner: u64, _waiting: u32, _domain: u64, count: u32,
    }
    HandleData {
        _domain: u64, address: u64, secondary: u64, kind: u32, is_strong: u32, _counts: [u32; 3],
    }
    StackReference {
        _register: [u32; 3], address: u64, object: u64, flags: u32, is_internal: u32,
        source: u64, stack_pointer: u64,
    }
    JitManager { address: u64, _code_kind: u32, _heaps: u64 }
    CodeHeap { is_host: u32, start: u64, end: u64 }
}
