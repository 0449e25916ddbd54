//! Owned BTF from libbpf, which parses and checks it, and prints its types as C.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::{Arc, OnceLock};

use libbpf_rs::libbpf_sys as sys;

pub struct Btf {
    raw: NonNull<sys::btf>,
    /// A module's BTF refers to the kernel's.
    base: Option<Arc<Btf>>,
}

/// One type, as the format has it.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub id: u32,
    pub kind: u32,
    pub flag: bool,
    /// A size in bytes or the id of another type, by `kind`.
    pub size_or_type: u32,
    name: u32,
    /// What follows the header: members, parameters, variants, or the like.
    pub words: &'a [u32],
    btf: &'a Btf,
}

impl<'a> Entry<'a> {
    pub fn name(&self) -> &'a str {
        self.btf.string(self.name)
    }

    /// Of a struct or union: each member's name, type, first bit, and width if it is a bitfield.
    pub fn members(self) -> impl Iterator<Item = (&'a str, u32, u32, u8)> {
        self.words.chunks_exact(3).map(move |member| {
            let (bit, width) = match self.flag {
                true => (member[2] & 0xff_ffff, member[2] >> 24),
                false => (member[2], 0),
            };
            (self.btf.string(member[0]), member[1], bit, width as u8)
        })
    }
}

// SAFETY: nothing changes the types after they are parsed, and libbpf ties them to no thread.
unsafe impl Send for Btf {}
// SAFETY: as above.
unsafe impl Sync for Btf {}

pub(super) static KERNEL: OnceLock<Option<Arc<Btf>>> = OnceLock::new();

impl Btf {
    /// Parsed once for the whole process.
    pub fn kernel() -> Option<&'static Arc<Self>> {
        KERNEL
            .get_or_init(|| Self::read_kernel().map(Arc::new))
            .as_ref()
    }

    fn read_kernel() -> Option<Self> {
        let raw = match std::env::var("BPFTRACE_BTF") {
            Ok(path) => {
                let path = CString::new(path).ok()?;
                // SAFETY: the path is terminated, and the second argument may be null.
                unsafe { sys::btf__parse(path.as_ptr(), ptr::null_mut()) }
            }
            // SAFETY: no preconditions.
            Err(_) => unsafe { sys::btf__load_vmlinux_btf() },
        };
        NonNull::new(raw).map(|raw| Self { raw, base: None })
    }

    pub fn module(name: &str, kernel: &Arc<Btf>) -> Option<Self> {
        let name = CString::new(name).ok()?;
        // SAFETY: the name is terminated, and the result keeps `kernel` alive.
        let raw = unsafe { sys::btf__load_module_btf(name.as_ptr(), kernel.raw.as_ptr()) };
        let base = Some(kernel.clone());
        NonNull::new(raw).map(|raw| Self { raw, base })
    }

    /// BTF that a BPF program was loaded with.
    pub fn loaded(id: u32) -> Option<Self> {
        // SAFETY: any id is allowed.
        let raw = unsafe { sys::btf__load_from_kernel_by_id(id) };
        NonNull::new(raw).map(|raw| Self { raw, base: None })
    }

    fn end(&self) -> u32 {
        // SAFETY: `raw` is live.
        unsafe { sys::btf__type_cnt(self.raw.as_ptr()) }
    }

    /// The types that are not the base's.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let start = self.base.as_ref().map_or(1, |base| base.end());
        (start..self.end()).filter_map(|id| self.entry(id))
    }

    /// Among the types that are not the base's.
    pub fn find(&self, kind: u32, name: &str) -> Option<u32> {
        let name = CString::new(name).ok()?;
        // SAFETY: `raw` is live and the name is terminated.
        let id = unsafe { sys::btf__find_by_name_kind_own(self.raw.as_ptr(), name.as_ptr(), kind) };
        u32::try_from(id).ok().filter(|id| *id != 0)
    }

    pub fn entry(&self, id: u32) -> Option<Entry<'_>> {
        // SAFETY: `raw` is live. The result is null or an aligned entry that lives as long.
        let header = unsafe { sys::btf__type_by_id(self.raw.as_ptr(), id) };
        let header = NonNull::new(header.cast_mut())?.cast::<[u32; 3]>();
        // SAFETY: every entry starts with three words.
        let [name, info, size_or_type] = unsafe { header.read() };
        let (kind, count) = (info >> 24 & 0x7f, (info & 0xff_ffff) as usize);
        let length = match kind {
            sys::BTF_KIND_INT => 1,
            sys::BTF_KIND_ARRAY => 3,
            sys::BTF_KIND_ENUM | sys::BTF_KIND_FUNC_PROTO => 2 * count,
            sys::BTF_KIND_STRUCT | sys::BTF_KIND_UNION | sys::BTF_KIND_ENUM64 => 3 * count,
            _ => 0,
        };
        Some(Entry {
            id,
            kind,
            flag: info >> 31 != 0,
            size_or_type,
            name,
            // SAFETY: libbpf checked that an entry of this kind is followed by this many words.
            words: unsafe { std::slice::from_raw_parts(header.add(1).as_ptr().cast(), length) },
            btf: self,
        })
    }

    /// What is behind typedefs and qualifiers.
    pub fn resolve(&self, id: u32) -> Option<Entry<'_>> {
        use sys::{BTF_KIND_CONST, BTF_KIND_RESTRICT, BTF_KIND_TYPE_TAG, BTF_KIND_VOLATILE};
        let is_alias = |entry: &Entry<'_>| {
            let qualifiers = [BTF_KIND_CONST, BTF_KIND_VOLATILE, BTF_KIND_RESTRICT];
            qualifiers.contains(&entry.kind)
                || [sys::BTF_KIND_TYPEDEF, BTF_KIND_TYPE_TAG].contains(&entry.kind)
        };
        let chain = std::iter::successors(self.entry(id), |at| self.entry(at.size_or_type));
        chain.take(64).find(|entry| !is_alias(entry))
    }

    pub fn string(&self, offset: u32) -> &str {
        // SAFETY: `raw` is live. The result is null or a terminated string that lives as long.
        let text = unsafe { sys::btf__name_by_offset(self.raw.as_ptr(), offset) };
        if text.is_null() {
            return "";
        }
        // SAFETY: as above.
        unsafe { CStr::from_ptr(text) }.to_str().unwrap_or("")
    }

    pub fn printer(&self) -> Option<Printer<'_>> {
        let text = NonNull::from(Box::leak(Box::<Vec<u8>>::default()));
        // SAFETY: the printer borrows this BTF, and owns `text`, which only `append` is given.
        let raw = unsafe {
            sys::btf_dump__new(
                self.raw.as_ptr(),
                Some(append),
                text.as_ptr().cast(),
                ptr::null(),
            )
        };
        let printer = Printer {
            raw,
            text,
            btf: PhantomData,
        };
        (!raw.is_null()).then_some(printer)
    }
}

impl Drop for Btf {
    fn drop(&mut self) {
        // SAFETY: nothing else owns `raw`, and its base is dropped after this.
        unsafe { sys::btf__free(self.raw.as_ptr()) }
    }
}

/// Prints types as C.
pub struct Printer<'a> {
    raw: *mut sys::btf_dump,
    text: NonNull<Vec<u8>>,
    btf: PhantomData<&'a Btf>,
}

impl Printer<'_> {
    /// The type as a cast would name it: `struct file *`.
    pub fn name(&mut self, id: u32) -> String {
        let options = sys::btf_dump_emit_type_decl_opts {
            sz: size_of::<sys::btf_dump_emit_type_decl_opts>() as _,
            field_name: c"".as_ptr(),
            ..Default::default()
        };
        // SAFETY: `raw` is live, and libbpf checks the id.
        unsafe { sys::btf_dump__emit_type_decl(self.raw, id, &options) };
        self.take()
    }

    /// The definitions of this type and of those it needs, less any printed before.
    pub fn definitions(&mut self, id: u32) -> String {
        // SAFETY: `raw` is live, and libbpf checks the id.
        unsafe { sys::btf_dump__dump_type(self.raw, id) };
        self.take()
    }

    fn take(&mut self) -> String {
        // SAFETY: libbpf uses `text` only during the calls above.
        let text = std::mem::take(unsafe { self.text.as_mut() });
        String::from_utf8_lossy(&text).into_owned()
    }
}

impl Drop for Printer<'_> {
    fn drop(&mut self) {
        // SAFETY: both are owned here, `raw` may be null, and `text` came from a box.
        unsafe {
            sys::btf_dump__free(self.raw);
            drop(Box::from_raw(self.text.as_ptr()));
        }
    }
}

/// A `va_list` is passed by address on the supported architectures.
unsafe extern "C" fn append<List>(text: *mut c_void, format: *const c_char, list: *mut List) {
    unsafe extern "C" {
        fn vasprintf(result: *mut *mut c_char, format: *const c_char, list: *mut c_void) -> c_int;
    }
    let mut printed = ptr::null_mut();
    // SAFETY: `text` is a printer's, and libbpf passes arguments that suit the format.
    unsafe {
        if vasprintf(&mut printed, format, list.cast()) >= 0 {
            (*text.cast::<Vec<u8>>()).extend(CStr::from_ptr(printed).to_bytes());
            libc::free(printed.cast());
        }
    }
}
