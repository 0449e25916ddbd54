//! The `.gcdump` format of PerfView and dotnet-gcdump.
//!
//! It is a FastSerialization stream with one object, `GCHeapDump`, whose first field is the graph:
//! a table of types, each node's offset in a blob, the blob, and each node's address. In the blob a
//! node is its type, its size unless that is the type's, and its edges relative to itself.

use std::io::Read;

use super::{Graph, HeapError, Node, Snapshot};
use crate::nettrace::Cursor;

const SIGNATURE: &str = "!FastSerialization.1";
const DUMP_TYPE: &str = "GCHeapDump";
/// The type of a node that is referred to but not described. It must be the file's first.
const UNDEFINED: &str = "UNDEFINED";
/// dotnet-gcdump stops at this many nodes.
const TRUNCATED_AT: usize = 10_000_000;
/// .NET counts time in 100 ns from the year 1.
const TICKS_AT_1970: u64 = 621_355_968_000_000_000;

mod tag {
    pub const NULL: u8 = 1;
    pub const BEGIN: u8 = 4;
    pub const END: u8 = 6;
    pub const BYTE: u8 = 8;
    pub const STRING: u8 = 13;
}

impl Snapshot {
    pub fn to_file(&self) -> Result<Vec<u8>, HeapError> {
        let mut file = Writer::default();
        file.string(SIGNATURE);
        file.begin(DUMP_TYPE, 10, 8);
        self.write_graph(&mut file);
        // It is a 64-bit heap and not a sample of one, with nothing on JavaScript or segments.
        file.bytes(&[1]);
        file.bytes([1f32.to_le_bytes(); 2].as_flattened());
        file.bytes(&[tag::NULL; 2]);
        file.string(&self.gaps.join("\n"));
        file.long(TICKS_AT_1970 + self.taken_at / 100);
        file.string("");
        file.string(&self.process_name);
        file.int(self.pid);
        // The commit size, the working set, and the count of multipliers by type.
        file.bytes(&[0; 20]);
        file.bytes(&[tag::STRING]);
        file.string("sonde");
        file.bytes(&[tag::END; 2]);
        // An empty table of forward references, where that is, and where this says so.
        let table = i32::try_from(file.0.len() + 12)
            .map_err(|_| HeapError::TooLarge("a .gcdump file ends at 2 GiB"))?
            as u32
            - 12;
        [0, table, table + 4]
            .into_iter()
            .for_each(|it| file.int(it));
        Ok(file.0)
    }

    fn write_graph(&self, file: &mut Writer) {
        let graph = &self.graph;
        let mut usual_sizes = vec![None; graph.types().len()];
        let (mut blob, mut offsets) = (Writer(vec![0, 0]), Writer::default());
        for node in graph.nodes() {
            offsets.int(blob.0.len() as u32);
            let ty = graph.type_of(node).index();
            let size = graph.size(node).try_into().unwrap_or(i32::MAX);
            let is_unusual = *usual_sizes[ty].get_or_insert(size) != size;
            blob.packed((ty as i32 + 1) << 1 | i32::from(is_unusual));
            if is_unusual {
                blob.packed(size);
            }
            blob.packed(graph.edges(node).len() as i32);
            for edge in graph.edges(node) {
                blob.packed(edge.wrapping_sub(node) as i32);
            }
        }

        file.begin("Graphs.MemoryGraph", 1, 0);
        file.long(
            graph
                .nodes()
                .map(|node| graph.size(node))
                .fold(0, u64::saturating_add),
        );
        file.int(graph.root);
        file.int(graph.types().len() as u32 + 1);
        let types = graph
            .types()
            .iter()
            .map(|ty| (&ty.name[..], &ty.module[..]));
        for ((name, module), size) in [((UNDEFINED, ""), None)]
            .into_iter()
            .chain(types.zip(usual_sizes))
        {
            file.string(name);
            file.int(size.unwrap_or(0) as u32);
            match module {
                "" => file.int(u32::MAX),
                _ => file.string(module),
            }
        }
        file.int(graph.len() as u32);
        file.bytes(&offsets.0);
        file.int(blob.0.len() as u32);
        file.bytes(&blob.0);
        file.int(graph.len() as u32);
        self.addresses.iter().for_each(|&it| file.long(it));
        file.bytes(&[tag::BYTE, 1, tag::END]);
    }

    /// Reads a `.gcdump` file, or the first heap walk in a trace.
    pub fn read(mut source: impl Read) -> Result<Self, HeapError> {
        let mut bytes = Vec::new();
        source.by_ref().take(64).read_to_end(&mut bytes)?;
        if bytes.starts_with(b"Nettrace") {
            return Self::from_nettrace(bytes.chain(source));
        }
        let mut file = Cursor::new(&bytes);
        let is_ours = string(&mut file).is_some_and(|it| it == SIGNATURE);
        let version = match begin(&mut file) {
            Some((name, version, _)) if is_ours && name == DUMP_TYPE => version,
            _ => return Err(HeapError::BadFile("it does not start as one")),
        };
        let start = bytes.len() - file.rest().len();
        source.take(u32::MAX.into()).read_to_end(&mut bytes)?;
        let mut file = Cursor::new(&bytes[start..]);
        // The last word points at the one before it, which points at a table after the objects.
        let trailer = bytes.len() - 8;
        let mut end = Cursor::new(&bytes[trailer..]);
        if end.u32() < Some(start as u32) || end.u32() != Some(trailer as u32) {
            return Err(HeapError::BadFile("it is cut off"));
        }
        let mut snapshot =
            read_graph(&mut file).ok_or(HeapError::BadFile("its graph is damaged"))?;
        if version > 8 {
            read_facts(&mut file, &mut snapshot).ok_or(HeapError::BadFile("its end is damaged"))?;
        }
        Ok(snapshot)
    }
}

fn read_graph(file: &mut Cursor<'_>) -> Option<Snapshot> {
    let (_, _, oldest_reader) = begin(file)?;
    let (mut graph, _total_size) = (Graph::default(), file.u64()?);
    graph.root = file.u32()?;
    let mut types = Vec::new();
    for _ in 0..file.u32()? {
        let (name, size, module) = (string(file)?, file.u32()?, string(file)?);
        // Other tools make a type of each range of sizes.
        let name = name
            .rsplit_once(" (Bytes > ")
            .map_or(&*name, |(name, _)| name);
        types.push((graph.add_type(name, &module), size));
    }
    let count = file.u32().filter(|&count| graph.root < count)?;
    let offsets = file.take(4 * count as usize)?.as_chunks::<4>().0;
    let length = file.u32()?;
    let blob = file.take(length as usize)?;

    // Each edge takes a byte, unless a hostile file lets nodes share them.
    let (mut edges, mut edges_left, mut undefined) = (Vec::new(), blob.len(), 0);
    for (offset, node) in offsets.iter().zip(0 as Node..) {
        let mut data = Cursor::new(blob.get(u32::from_le_bytes(*offset) as usize..)?);
        let head = packed(&mut data)?;
        let (ty, usual_size) = *types.get(head as usize >> 1)?;
        let size = if head & 1 == 0 {
            usual_size
        } else {
            packed(&mut data)?
        };
        let edge_count = packed(&mut data)?;
        edges_left = edges_left.checked_sub(edge_count as usize)?;
        for _ in 0..edge_count {
            edges.push(Some(node.wrapping_add(packed(&mut data)?)).filter(|&it| it < count)?);
        }
        undefined += usize::from(head == 0);
        graph.add_node(ty, size.into(), edges.drain(..));
    }
    if oldest_reader >= 1 {
        // Names that must be looked up in a PDB, which only .NET Native needed.
        let (_region, deferred, _end) = (file.u32()?, file.u32()?, file.u8()?);
        (deferred == 0).then_some(())?;
    }
    file.u32().filter(|&it| it == count)?;
    let addresses = file.take(8 * count as usize)?.as_chunks::<8>().0;
    if file.u8()? == tag::BYTE {
        file.take(2)?;
    }
    let is_truncated = graph.len() >= TRUNCATED_AT && undefined != 0;
    Some(Snapshot {
        graph,
        addresses: addresses.iter().map(|it| u64::from_le_bytes(*it)).collect(),
        gaps: Vec::from_iter(is_truncated.then(|| {
            format!("{undefined} objects are referred to but missing: dotnet-gcdump stops at {TRUNCATED_AT}")
        })),
        ..Snapshot::default()
    })
}

fn read_facts(file: &mut Cursor<'_>, snapshot: &mut Snapshot) -> Option<()> {
    let (_is_64_bit, multiplier, _) = (file.u8()?, f32::from_bits(file.u32()?), file.u32()?);
    if multiplier > 1.0 {
        let gap = format!("it is a sample, with one object in {multiplier:.1}");
        snapshot.gaps.push(gap);
    }
    // What follows only names the process, and is out of reach behind PerfView's own objects.
    if file.take(2)? == [tag::NULL; 2] {
        let (log, ticks, _machine) = (string(file)?, file.u64()?, string(file)?);
        snapshot.taken_at = ticks.saturating_sub(TICKS_AT_1970).saturating_mul(100);
        (snapshot.process_name, snapshot.pid) = (string(file)?, file.u32()?);
        if file.take(21)?[20] == tag::STRING && string(file)? == "sonde" {
            snapshot.gaps.extend(log.lines().map(String::from));
        }
    }
    Some(())
}

/// The start of an object whose type is new: its name, its version and its oldest reader's.
fn begin(file: &mut Cursor<'_>) -> Option<(String, u32, u32)> {
    (file.take(3)? == [tag::BEGIN, tag::BEGIN, tag::NULL]).then_some(())?;
    let (version, oldest_reader, name) = (file.u32()?, file.u32()?, string(file)?);
    (file.u8()? == tag::END).then_some((name, version, oldest_reader))
}

/// A count of UTF-16 units, or -1 for null, and then each unit as if it were a character in UTF-8.
fn string(file: &mut Cursor<'_>) -> Option<String> {
    let mut units = Vec::new();
    for _ in 0..file.u32()? as i32 {
        let first = file.u8()?;
        let more = first.leading_ones().saturating_sub(1);
        let bits = u16::from(first) & 0x7f >> more;
        let add = |unit: u16, byte: &u8| unit << 6 | u16::from(byte & 0x3f);
        units.push(file.take(more as usize)?.iter().fold(bits, add));
    }
    Some(String::from_utf16_lossy(&units))
}

/// A signed number in groups of seven bits, the highest first.
fn packed(data: &mut Cursor<'_>) -> Option<u32> {
    let mut byte = data.u8()?;
    let mut value = ((byte << 1) as i8 >> 1) as u32;
    for _ in 0..5 {
        if byte & 0x80 == 0 {
            return Some(value);
        }
        byte = data.u8()?;
        value = value << 7 | u32::from(byte & 0x7f);
    }
    None
}

#[derive(Default)]
struct Writer(Vec<u8>);

impl Writer {
    fn bytes(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn int(&mut self, value: u32) {
        self.bytes(&value.to_le_bytes());
    }

    fn long(&mut self, value: u64) {
        self.bytes(&value.to_le_bytes());
    }

    fn string(&mut self, text: &str) {
        self.int(text.encode_utf16().count() as u32);
        for unit in text.encode_utf16() {
            let low = |shift: u32| 0x80 | (unit >> shift) as u8 & 0x3f;
            match unit {
                ..0x80 => self.bytes(&[unit as u8]),
                0x80..0x800 => self.bytes(&[0xc0 | (unit >> 6) as u8, low(0)]),
                _ => self.bytes(&[0xe0 | (unit >> 12) as u8, low(6), low(0)]),
            }
        }
    }

    fn begin(&mut self, ty: &str, version: u32, oldest_reader: u32) {
        self.bytes(&[tag::BEGIN, tag::BEGIN, tag::NULL]);
        self.int(version);
        self.int(oldest_reader);
        self.string(ty);
        self.bytes(&[tag::END]);
    }

    fn packed(&mut self, value: i32) {
        let bits = 33 - (value ^ value >> 31).leading_zeros();
        for group in (1..bits.div_ceil(7)).rev() {
            self.0.push((value >> (7 * group)) as u8 | 0x80);
        }
        self.0.push(value as u8 & 0x7f);
    }
}
