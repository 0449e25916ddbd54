//! Owned BTF. libbpf parses and checks any but the kernel's own, and prints types as C.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::{Arc, OnceLock};

use libbpf_rs::libbpf_sys as sys;

use super::image::{Image, kind_of, trailing_words};

pub struct Btf {
    image: Option<Image>,
    /// With an image, it is parsed only if it is asked for.
    raw: OnceLock<Option<NonNull<sys::btf>>>,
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

/// The variable that names a file to use in place of the kernel's BTF.
const OTHER_FILE: &str = "BPFTRACE_BTF";

pub(super) static KERNEL: OnceLock<Option<Arc<Btf>>> = OnceLock::new();

impl Btf {
    /// Parsed once for the whole process.
    pub fn kernel() -> Option<&'static Arc<Self>> {
        KERNEL
            .get_or_init(|| Self::read_kernel().map(Arc::new))
            .as_ref()
    }

    /// The same, unless that would mean copying it from the kernel.
    pub fn kernel_if_cheap() -> Option<&'static Arc<Self>> {
        if KERNEL.get().is_none() && std::env::var_os(OTHER_FILE).is_none() {
            let image = Image::mapped()?;
            KERNEL.get_or_init(|| Some(Self::in_place(image).into()));
        }
        KERNEL.get()?.as_ref()
    }

    fn read_kernel() -> Option<Self> {
        if let Ok(path) = std::env::var(OTHER_FILE) {
            let path = CString::new(path).ok()?;
            // SAFETY: the path is terminated, and the second argument may be null.
            return Self::parsed(
                unsafe { sys::btf__parse(path.as_ptr(), ptr::null_mut()) },
                None,
            );
        }
        match Image::mapped().or_else(Image::copied) {
            Some(image) => Some(Self::in_place(image)),
            // SAFETY: no preconditions.
            None => Self::parsed(unsafe { sys::btf__load_vmlinux_btf() }, None),
        }
    }

    #[cfg(any(test, feature = "fuzz"))]
    pub fn of_bytes(bytes: &[u8]) -> Option<Self> {
        Image::read(bytes, bytes.len()).map(Self::in_place)
    }

    fn in_place(image: Image) -> Self {
        Self {
            image: Some(image),
            raw: OnceLock::new(),
            base: None,
        }
    }

    fn parsed(raw: *mut sys::btf, base: Option<Arc<Btf>>) -> Option<Self> {
        Some(Self {
            image: None,
            raw: Some(NonNull::new(raw)?).into(),
            base,
        })
    }

    fn raw(&self) -> Option<*mut sys::btf> {
        // SAFETY: no preconditions.
        let parse = || NonNull::new(unsafe { sys::btf__load_vmlinux_btf() });
        self.raw.get_or_init(parse).map(NonNull::as_ptr)
    }

    pub fn module(name: &str, kernel: &Arc<Btf>) -> Option<Self> {
        let name = CString::new(name).ok()?;
        // SAFETY: the name is terminated, and the result keeps `kernel` alive.
        let raw = unsafe { sys::btf__load_module_btf(name.as_ptr(), kernel.raw()?) };
        Self::parsed(raw, Some(kernel.clone()))
    }

    /// BTF that a BPF program was loaded with.
    pub fn loaded(id: u32) -> Option<Self> {
        // SAFETY: any id is allowed.
        Self::parsed(unsafe { sys::btf__load_from_kernel_by_id(id) }, None)
    }

    fn end(&self) -> u32 {
        match &self.image {
            Some(image) => image.end(),
            // SAFETY: `raw` is live.
            None => self
                .raw()
                .map_or(0, |raw| unsafe { sys::btf__type_cnt(raw) }),
        }
    }

    /// The types that are not the base's.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let start = self.base.as_ref().map_or(1, |base| base.end());
        (start..self.end()).filter_map(|id| self.entry(id))
    }

    /// Among the types that are not the base's.
    pub fn find(&self, kind: u32, name: &str) -> Option<u32> {
        if let Some(image) = &self.image {
            return image.find(kind, name);
        }
        let name = CString::new(name).ok()?;
        // SAFETY: `raw` is live and the name is terminated.
        let id = unsafe { sys::btf__find_by_name_kind_own(self.raw()?, name.as_ptr(), kind) };
        u32::try_from(id).ok().filter(|id| *id != 0)
    }

    /// The first enum that has a variant of this name.
    pub fn find_enumerator(&self, name: &str) -> Option<u32> {
        let is_name = |words: &[u32]| match &self.image {
            Some(image) => image.is_at(words[0], name),
            None => self.string(words[0]) == name,
        };
        let has_it = |entry: &Entry<'_>| match entry.kind {
            sys::BTF_KIND_ENUM => entry.words.chunks_exact(2).any(is_name),
            sys::BTF_KIND_ENUM64 => entry.words.chunks_exact(3).any(is_name),
            _ => false,
        };
        let Some(image) = &self.image else {
            return Some(self.entries().find(has_it)?.id);
        };
        let ids = image
            .ids_of(sys::BTF_KIND_ENUM)
            .chain(image.ids_of(sys::BTF_KIND_ENUM64));
        Some(ids.filter_map(|id| self.entry(id)).find(has_it)?.id)
    }

    pub fn entry(&self, id: u32) -> Option<Entry<'_>> {
        let ([name, info, size_or_type], words) = match &self.image {
            Some(image) => image.entry(id)?,
            None => self.parsed_entry(id)?,
        };
        Some(Entry {
            id,
            kind: kind_of(info),
            flag: info >> 31 != 0,
            size_or_type,
            name,
            words,
            btf: self,
        })
    }

    fn parsed_entry(&self, id: u32) -> Option<([u32; 3], &[u32])> {
        // SAFETY: `raw` is live. The result is null or an aligned entry that lives as long.
        let start = unsafe { sys::btf__type_by_id(self.raw()?, id) };
        let start = NonNull::new(start.cast_mut())?.cast::<[u32; 3]>();
        // SAFETY: every entry starts with three words.
        let header = unsafe { start.read() };
        let length = trailing_words(header[1]).unwrap_or(0);
        // SAFETY: libbpf checked that an entry of this kind is followed by this many words.
        let words = unsafe { std::slice::from_raw_parts(start.add(1).as_ptr().cast(), length) };
        Some((header, words))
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
        if let Some(image) = &self.image {
            let text = CStr::from_bytes_until_nul(image.strings_from(offset));
            return text.unwrap_or_default().to_str().unwrap_or("");
        }
        let Some(raw) = self.raw() else { return "" };
        // SAFETY: `raw` is live. The result is null or a terminated string that lives as long.
        let text = unsafe { sys::btf__name_by_offset(raw, offset) };
        if text.is_null() {
            return "";
        }
        // SAFETY: as above.
        unsafe { CStr::from_ptr(text) }.to_str().unwrap_or("")
    }

    pub fn printer(&self) -> Option<Printer<'_>> {
        let btf = self.raw()?;
        let text = NonNull::from(Box::leak(Box::<Vec<u8>>::default()));
        // SAFETY: the printer borrows this BTF, and owns `text`, which only `append` is given.
        let raw =
            unsafe { sys::btf_dump__new(btf, Some(append), text.as_ptr().cast(), ptr::null()) };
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
        if let Some(Some(raw)) = self.raw.get() {
            // SAFETY: nothing else owns `raw`, and its base is dropped after this.
            unsafe { sys::btf__free(raw.as_ptr()) }
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_image_agrees_with_libbpf() {
        let ours = Btf::in_place(Image::copied().unwrap());
        // SAFETY: no preconditions.
        let theirs = Btf::parsed(unsafe { sys::btf__load_vmlinux_btf() }, None).unwrap();
        fn facts(entry: Entry<'_>) -> (u32, u32, &str, u32, &[u32]) {
            (
                entry.id,
                entry.kind,
                entry.name(),
                entry.size_or_type,
                entry.words,
            )
        }
        assert!(ours.entries().map(facts).eq(theirs.entries().map(facts)));
        for name in ["task_struct", "task_struc", "pid"] {
            let [found, expected] =
                [&ours, &theirs].map(|btf| btf.find(sys::BTF_KIND_STRUCT, name));
            assert_eq!(found, expected, "{name}");
        }
        let [found, expected] = [&ours, &theirs].map(|btf| btf.find_enumerator("SOCK_DONE"));
        assert_eq!(found.unwrap(), expected.unwrap());
    }
}
