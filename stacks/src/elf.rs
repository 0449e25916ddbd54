//! An ELF file: its sections, its segments and what identifies it.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use object::elf::{FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, NoteIterator, ProgramHeader, SectionHeader, Sym};
use object::{CompressionFormat, LittleEndian, Object, ObjectSection, ObjectSegment, ObjectSymbol};

use crate::file::{Bytes, open_regular};

/// Many questions search these tables. A program has a few dozen entries in each.
const MOST_SECTIONS: u64 = 8192;
const MOST_SEGMENTS: u64 = 256;
/// A search for a section may read all their names for each: their count, times their size.
const MOST_NAME_WORK: u64 = 1 << 28;

/// Cheap to clone.
#[derive(Debug, Clone)]
pub struct Elf {
    bytes: Bytes,
}

/// A section's contents, and its address as linked.
#[derive(Debug, Clone)]
pub struct Section {
    pub address: u64,
    pub bytes: Bytes,
}

/// The part of a loaded segment that comes from the file.
#[derive(Debug, Clone, Copy)]
pub struct Segment {
    pub address: u64,
    pub file_offset: u64,
    pub size: u64,
    pub executable: bool,
}

impl Elf {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::from_file(&open_regular(path)?)
    }

    pub fn from_file(file: &File) -> io::Result<Self> {
        Self::from_bytes(Bytes::map(file)?)
    }

    pub fn from_bytes(bytes: Bytes) -> io::Result<Self> {
        let elf = Self { bytes };
        match elf.object() {
            Some(_) => Ok(elf),
            None => Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "not a valid ELF file",
            )),
        }
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Reads only the headers. `None` if the file was damaged after it was opened.
    pub fn object(&self) -> Option<object::File<'_>> {
        let is_modest = has_modest_tables::<FileHeader64<LittleEndian>>(&self.bytes)
            || has_modest_tables::<FileHeader32<LittleEndian>>(&self.bytes);
        is_modest.then(|| object::File::parse(&*self.bytes).ok())?
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        /// Both of the parts that hold notes, and of the notes in each.
        const MOST: usize = 32;
        let object = self.object()?;
        let sections = (object.sections()).filter(|it| it.kind() == object::SectionKind::Note);
        let sections = sections.filter_map(|it| Some((it.data().ok()?, it.align())));
        let segments = match &object {
            object::File::Elf64(file) => file.elf_program_headers(),
            _ => &[],
        };
        let endian = object.endianness();
        let segments = (segments.iter()).filter(|it| it.p_type(endian) == object::elf::PT_NOTE);
        let segments = segments
            .filter_map(|it| Some((it.data(endian, &*self.bytes).ok()?, it.p_align(endian))));
        let notes = sections
            .chain(segments)
            .take(MOST)
            .filter_map(|(bytes, align)| {
                NoteIterator::<FileHeader64<_>>::new(endian, align, bytes).ok()
            });
        let mut notes = notes.flat_map(|notes| notes.map_while(Result::ok).take(MOST));
        let id = notes
            .find(|it| it.name() == b"GNU" && it.n_type(endian) == object::elf::NT_GNU_BUILD_ID)?;
        Some(id.desc()).filter(|id| (2..=64).contains(&id.len()))
    }

    pub fn segments(&self) -> Vec<Segment> {
        let Some(object) = self.object() else {
            return Vec::new();
        };
        let segments = object.segments().map(|segment| Segment {
            address: segment.address(),
            file_offset: segment.file_range().0,
            size: segment.file_range().1,
            executable: segment.permissions().executable(),
        });
        segments.collect()
    }

    /// What is loaded from `address` to the end of its segment.
    pub fn loaded_at(&self, address: u64) -> Option<Bytes> {
        self.segments().into_iter().find_map(|segment| {
            let skipped = address
                .checked_sub(segment.address)
                .filter(|&n| n < segment.size)?;
            self.bytes.slice(
                segment.file_offset.checked_add(skipped)?,
                segment.size - skipped,
            )
        })
    }

    /// This file's symbols with their names. Any number can share one endless name, so the list
    /// stops once the names are out of all proportion to the file, or at one that has no end.
    pub fn named<'a, S: ObjectSymbol<'a>>(
        &self,
        symbols: impl Iterator<Item = S>,
    ) -> impl Iterator<Item = (&'a [u8], S)> {
        let mut room = self.bytes.most_expanded();
        symbols.map_while(move |symbol| {
            let name = symbol.name_bytes().ok()?;
            room = room.checked_sub(name.len() as u64)?;
            Some((name, symbol))
        })
    }

    /// Where a symbol that the file exports is, as linked.
    pub fn export(&self, name: &str) -> Option<Range<u64>> {
        let object::File::Elf64(file) = self.object()? else {
            return None;
        };
        let (endian, symbols) = (file.endian(), file.elf_dynamic_symbol_table());
        let name = name.as_bytes();
        let symbol = match self.section(".gnu.hash") {
            Some(table) => hashed_like(&table.bytes, name)?
                .filter_map(|index| symbols.symbols().get(index))
                .find(|symbol| symbols.symbol_name(endian, symbol) == Ok(name))?,
            None => {
                let mut all = self.named(file.dynamic_symbols());
                all.find(|(its, _)| *its == name)?.1.elf_symbol()
            }
        };
        let start = symbol.st_value(endian);
        (!symbol.is_undefined(endian)).then(|| start..start.saturating_add(symbol.st_size(endian)))
    }

    /// As [`Self::export`], for any symbol that the file defines.
    pub fn symbol(&self, name: &str) -> Option<Range<u64>> {
        self.export(name).or_else(|| {
            let object = self.object()?;
            let (_, symbol) = (self.named(object.symbols()))
                .find(|(its, symbol)| *its == name.as_bytes() && !symbol.is_undefined())?;
            Some(symbol.address()..symbol.address().saturating_add(symbol.size()))
        })
    }

    /// `.eh_frame_hdr`, found as the loader finds it, since sections can be stripped.
    pub(crate) fn unwind_header(&self) -> Option<Section> {
        let object::File::Elf64(file) = self.object()? else {
            return None;
        };
        let (endian, mut headers) = (file.endian(), file.elf_program_headers().iter());
        let header =
            headers.find(|header| header.p_type(endian) == object::elf::PT_GNU_EH_FRAME)?;
        let bytes = self
            .bytes
            .slice(header.p_offset(endian), header.p_filesz(endian))?;
        Some(Section {
            address: header.p_vaddr(endian),
            bytes,
        })
    }

    /// Whether the file holds contents for the section. Decompresses nothing.
    pub fn has_section(&self, name: &str) -> bool {
        let range = self
            .object()
            .and_then(|object| find_section(&object, name)?.file_range());
        range.is_some_and(|(_, size)| size > 0)
    }

    /// Decompresses the section if need be, anew on each call.
    pub fn section(&self, name: &str) -> Option<Section> {
        let object = self.object()?;
        let section = find_section(&object, name)?;
        let range = section.compressed_file_range().ok()?;
        let stored = self.bytes.slice(range.offset, range.compressed_size)?;
        // Sections can overlap, so the limit is on their sum.
        let size = || {
            let all = object
                .sections()
                .filter_map(|it| it.compressed_file_range().ok());
            let sizes = all.filter(|it| it.format != CompressionFormat::None);
            let total = sizes.fold(0u64, |sum, it| sum.saturating_add(it.uncompressed_size));
            (total <= self.bytes.most_expanded()).then_some(range.uncompressed_size)
        };
        let bytes = match range.format {
            _ if stored.is_empty() => return None,
            CompressionFormat::None => stored,
            CompressionFormat::Zlib => {
                expand(flate2::bufread::ZlibDecoder::new(&*stored), size()?)?
            }
            CompressionFormat::Zstandard => expand(ZstdFrames::new(&stored), size()?)?,
            _ => return None,
        };
        let address = section.address();
        Some(Section { address, bytes })
    }

    /// The symbols that Fedora and its kin keep, compressed, in a stripped file.
    pub fn mini_debug_info(&self) -> Option<Elf> {
        /// Enough for the dictionary of `xz -9`.
        const KIBIBYTES: u32 = 80 << 10;
        let stored = self.section(".gnu_debugdata")?.bytes;
        let decoder = lzma_rust2::XzReader::new_mem_limit(&*stored, false, KIBIBYTES);
        Self::from_bytes(expand(decoder, self.bytes.most_expanded())?).ok()
    }
}

fn has_modest_tables<Header: FileHeader<Endian = LittleEndian>>(bytes: &[u8]) -> bool {
    let is_modest = || {
        let header = Header::parse(bytes).ok()?;
        let sections = header.section_headers(LittleEndian, bytes).ok()?;
        let names = header.shstrndx(LittleEndian, bytes).ok();
        let names = names.and_then(|index| sections.get(index as usize));
        let name_bytes: u64 = names.map_or(0, |it| it.sh_size(LittleEndian).into());
        Some(
            sections.len() as u64 <= MOST_SECTIONS
                && name_bytes.saturating_mul(sections.len() as u64) <= MOST_NAME_WORK
                && header.phnum(LittleEndian, bytes).ok()? as u64 <= MOST_SEGMENTS,
        )
    };
    is_modest() == Some(true)
}

/// The indices of the first few symbols to which a GNU hash table gives this name's hash.
fn hashed_like(table: &[u8], name: &[u8]) -> Option<impl Iterator<Item = usize> + use<>> {
    let words = table.as_chunks::<4>().0;
    let word = |index: usize| Some(u32::from_le_bytes(*words.get(index)?) as usize);
    let (count, first_hashed, buckets) = (word(0)?, word(1)?, 4 + 2 * word(2)?);
    let hash = object::elf::gnu_hash(name) as usize;
    let (mut index, mut found) = (word(buckets + hash.checked_rem(count)?)?, Vec::new());
    while found.len() < 16 {
        let link = word(buckets + count + index.checked_sub(first_hashed)?)?;
        found.extend((link | 1 == hash | 1).then_some(index));
        if link & 1 != 0 {
            break;
        }
        index += 1;
    }
    Some(found.into_iter())
}

fn find_section<'data, 'file>(
    object: &'file object::File<'data>,
    name: &str,
) -> Option<object::Section<'data, 'file>> {
    let old_compressed =
        || object.section_by_name(&format!(".zdebug{}", name.strip_prefix(".debug")?));
    object.section_by_name(name).or_else(old_compressed)
}

/// `None` if it gives more than `most` bytes.
pub(crate) fn expand(decoder: impl Read, most: u64) -> Option<Bytes> {
    let mut bytes = Vec::new();
    decoder.take(most + 1).read_to_end(&mut bytes).ok()?;
    (bytes.len() as u64 <= most).then(|| bytes.into())
}

/// Linkers compress a section as many frames, and the library's reader stops after one.
struct ZstdFrames<'a> {
    unread: &'a [u8],
    frame: Option<ruzstd::decoding::StreamingDecoder<&'a [u8], ruzstd::decoding::FrameDecoder>>,
}

impl<'a> ZstdFrames<'a> {
    fn new(unread: &'a [u8]) -> Self {
        Self {
            unread,
            frame: None,
        }
    }
}

impl Read for ZstdFrames<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(frame) = &mut self.frame {
                match frame.read(buffer)? {
                    0 if buffer.is_empty() => return Ok(0),
                    0 => self.unread = *frame.get_ref(),
                    length => return Ok(length),
                }
            }
            if self.unread.is_empty() {
                return Ok(0);
            }
            let frame = ruzstd::decoding::StreamingDecoder::new(self.unread);
            self.frame = Some(frame.map_err(io::Error::other)?);
        }
    }
}
