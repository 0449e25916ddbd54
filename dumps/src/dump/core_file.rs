//! An ELF core file: its memory, its threads and the names of its mappings.

use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use object::read::ReadCache;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, elf};

const LARGEST_NOTES: u64 = 256 << 20;
/// User space ends here, even with five levels of page tables. Sums of addresses cannot overflow.
pub const ADDRESS_LIMIT: u64 = 1 << 57;

pub struct CoreFile {
    file: File,
    /// By address.
    segments: Vec<Segment>,
    /// In the dump's order, which gives threads their numbers.
    pub threads: Vec<NativeThread>,
    /// By address.
    pub mappings: Vec<Mapping>,
}

pub struct Segment {
    pub addresses: Range<u64>,
    pub offset: u64,
}

pub struct Mapping {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub path: PathBuf,
}

pub struct NativeThread {
    pub id: u32,
    /// The signal that ended the process, or 0.
    pub signal: u16,
    /// As in the kernel's `user_regs_struct`.
    pub registers: [u64; 27],
}

impl NativeThread {
    /// With no more registers than /proc shows.
    pub(super) fn seen(id: u32, asleep: Option<super::Asleep>) -> Self {
        let mut registers = [0; 27];
        registers[15] = asleep
            .and_then(|it| it.syscall)
            .unwrap_or(-1)
            .cast_unsigned();
        registers[16] = asleep.map_or(0, |it| it.instruction_pointer);
        registers[19] = asleep.map_or(0, |it| it.stack_pointer);
        Self {
            id,
            signal: 0,
            registers,
        }
    }

    /// False if it ran while it was copied.
    pub fn has_place(&self) -> bool {
        self.stack_pointer() != 0
    }

    /// A debugger that writes a dump has stopped the threads with a signal.
    pub fn has_crashed(&self) -> bool {
        !matches!(self.signal.into(), 0 | libc::SIGSTOP)
    }

    pub fn stack_pointer(&self) -> u64 {
        self.registers[19]
    }

    pub fn instruction_pointer(&self) -> u64 {
        self.registers[16]
    }

    /// The number of the system call that the thread is in.
    pub fn syscall(&self) -> Option<u32> {
        self.registers[15].try_into().ok()
    }
}

impl CoreFile {
    pub fn new(file: File) -> Result<Self> {
        const CUT: &str = "the dump is cut off within its headers";
        let length = file.metadata()?.len();
        let mut magic = [0; 4];
        let _ = file.read_exact_at(&mut magic, 0);
        match &magic {
            b"\x7fELF" => {}
            _ if length == 0 => bail!("the file is empty"),
            b"MDMP" => bail!("this is a Windows minidump; sonde reads dumps from Linux"),
            b"\xcf\xfa\xed\xfe" => bail!("this is a macOS file; sonde reads dumps from Linux"),
            [0x1f, 0x8b, ..] | b"\x28\xb5\x2f\xfd" | b"\xfd7zX" | b"PK\x03\x04" => {
                bail!("the file is compressed; unpack it first")
            }
            _ => bail!("not a dump: it is not an ELF core file"),
        }
        ensure!(length >= 64, CUT);
        let reader = ReadCache::new(&file);
        let header = elf::FileHeader64::<LE>::parse(&reader).ok();
        let header = header.context("not a dump of a 64-bit process")?;
        ensure!(
            header.e_type(LE) == elf::ET_CORE,
            "not a dump: it is a program or a library"
        );
        ensure!(
            header.e_machine(LE) == elf::EM_X86_64,
            "the dump is not of an x86-64 process"
        );
        let parts = header.program_headers(LE, &reader).ok().context(CUT)?;
        let ends = (parts.iter().map(|part| part.file_range(LE)))
            .map(|(offset, size)| offset.saturating_add(size));
        let needed = ends.max().unwrap_or(0);
        ensure!(
            needed <= length,
            "the dump is cut off: it has {length} of its {needed} bytes"
        );

        let (mut segments, mut threads, mut mappings) = (Vec::new(), Vec::new(), Vec::new());
        let mut note_bytes = 0;
        for part in parts {
            let (start, (offset, size)) = (part.p_vaddr(LE), part.file_range(LE));
            if part.p_type(LE) == elf::PT_LOAD && size > 0 && start < ADDRESS_LIMIT {
                let addresses = start..start + size;
                segments.push(Segment { addresses, offset });
            } else if part.p_type(LE) == elf::PT_NOTE {
                const DAMAGED: &str = "the dump's list of threads and files is damaged";
                note_bytes += size;
                ensure!(note_bytes <= LARGEST_NOTES, DAMAGED);
                let notes = part.notes(LE, &reader).ok().flatten().context(DAMAGED)?;
                for note in notes {
                    let note = note.ok().context(DAMAGED)?;
                    match (note.name(), note.n_type(LE)) {
                        (b"CORE", elf::NT_PRSTATUS) => {
                            threads.push(thread(note.desc()).context(DAMAGED)?);
                        }
                        (b"CORE", elf::NT_FILE) => {
                            mappings = files(note.desc()).context(DAMAGED)?
                        }
                        _ => {}
                    }
                }
            }
        }
        ensure!(!threads.is_empty(), "the dump has no threads");
        drop(reader);
        Ok(Self::of_parts(file, segments, threads, mappings))
    }

    pub(super) fn of_parts(
        file: File,
        mut segments: Vec<Segment>,
        threads: Vec<NativeThread>,
        mut mappings: Vec<Mapping>,
    ) -> Self {
        segments.sort_by_key(|segment| segment.addresses.start);
        mappings.sort_by_key(|mapping| mapping.addresses.start);
        Self {
            file,
            segments,
            threads,
            mappings,
        }
    }

    fn segment(&self, address: u64) -> Option<&Segment> {
        containing(&self.segments, address, |segment| &segment.addresses)
    }

    pub fn mapping(&self, address: u64) -> Option<&Mapping> {
        containing(&self.mappings, address, |mapping| &mapping.addresses)
    }

    /// The end of the piece of memory that holds `address`.
    pub fn extent(&self, address: u64) -> Option<u64> {
        Some(self.segment(address)?.addresses.end)
    }

    /// Fills as much of `into` as the dump has without a gap, and returns how much that is.
    pub fn read(&self, address: u64, into: &mut [u8]) -> usize {
        let mut done = 0;
        while let Some(segment) = self.segment(address + done as u64) {
            let at = address + done as u64;
            let size = (into.len() - done).min((segment.addresses.end - at) as usize);
            let offset = segment.offset + (at - segment.addresses.start);
            let part = &mut into[done..done + size];
            if size == 0 || self.file.read_exact_at(part, offset).is_err() {
                break;
            }
            done += size;
        }
        done
    }

    /// How many of these bytes the dump has.
    pub fn held(&self, wanted: &Range<u64>) -> u64 {
        let first = (self.segments).partition_point(|it| it.addresses.end <= wanted.start);
        let parts = self.segments[first..].iter().map(|it| &it.addresses);
        (parts.take_while(|part| part.start < wanted.end))
            .map(|part| {
                part.end
                    .min(wanted.end)
                    .saturating_sub(part.start.max(wanted.start))
            })
            .sum()
    }
}

/// The item whose range holds `address`, among items sorted by address.
pub fn containing<T>(items: &[T], address: u64, range: impl Fn(&T) -> &Range<u64>) -> Option<&T> {
    let after = items.partition_point(|item| range(item).start <= address);
    Some(&items[after.checked_sub(1)?]).filter(|item| address < range(item).end)
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes)
}

fn thread(status: &[u8]) -> Option<NativeThread> {
    let registers: Vec<_> = words(status.get(112..)?).take(27).collect();
    Some(NativeThread {
        id: u32::from_le_bytes(*status[32..].first_chunk()?),
        signal: u16::from_le_bytes(*status[12..].first_chunk()?),
        registers: registers.try_into().ok()?,
    })
}

fn files(note: &[u8]) -> Option<Vec<Mapping>> {
    let mut numbers = words(note);
    let (count, page) = (usize::try_from(numbers.next()?).ok()?, numbers.next()?);
    let names = note.get(16..)?.get(count.checked_mul(24)?..)?;
    let mapping = |name: &[u8]| {
        // An upgrade leaves a running process with the files that it had.
        let name = name.strip_suffix(b" (deleted)").unwrap_or(name);
        Some(Mapping {
            addresses: numbers.next()?.min(ADDRESS_LIMIT)..numbers.next()?.min(ADDRESS_LIMIT),
            offset: numbers.next()?.saturating_mul(page),
            path: OsStr::from_bytes(name).into(),
        })
    };
    (names.split(|&byte| byte == 0).take(count).map(mapping)).collect()
}
