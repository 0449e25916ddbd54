//! A readable listing of a program: `program.to_string()`.

use std::fmt::{self, Display, Formatter};

use super::{Action, BinaryOp, Buf, Data, Dest, Function, Inst, Leaf, Op, Program, Reg, UnaryOp};
use super::{MapValue, Word};

impl Display for Program {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for map in &self.maps {
            write!(f, "map {}", map.name)?;
            if let Some(key) = &map.key {
                write!(f, "[{key}]")?;
            }
            match &map.value {
                MapValue::Plain(ty) => writeln!(f, ": {ty}")?,
                other => writeln!(f, ": {other:?}")?,
            }
        }
        for probe in &self.probes {
            let first = probe.points.first().map_or("", |point| &point.name);
            match probe.points.len() {
                0 | 1 => writeln!(f, "probe {first}")?,
                count => writeln!(f, "probe {first} and {} more", count - 1)?,
            }
            for (index, shape) in probe.body.bufs.iter().enumerate() {
                writeln!(f, "  let {}: {shape:?}", Buf(index as u32))?;
            }
            f.write_str(&self.listing(&probe.body))?;
        }
        Ok(())
    }
}

impl Program {
    /// The instructions of one of this program's functions, one a line.
    pub fn listing(&self, function: &Function) -> String {
        let mut text = String::new();
        self.list_block(&function.code, 1, &mut text);
        text
    }

    fn list_block(&self, block: &[Inst], depth: usize, text: &mut String) {
        let indent = "  ".repeat(depth);
        for Inst { op, .. } in block {
            *text += &format!("{indent}{}\n", self.describe(op));
            for (index, nested) in op.blocks().into_iter().enumerate() {
                if index > 0 && !nested.is_empty() {
                    *text += &format!("{indent}else\n");
                }
                self.list_block(nested, depth + 1, text);
            }
        }
    }

    /// One instruction, without its nested blocks.
    pub fn describe(&self, op: &Op) -> String {
        let reads: Vec<_> = op.reads().iter().map(|leaf| self.leaf(*leaf)).collect();
        let writes: Vec<_> = op.writes().iter().map(Dest::to_string).collect();
        let right = match op {
            Op::Copy { .. } | Op::Assign { .. } => reads.concat(),
            Op::Binary { op, .. } => reads.join(&format!(" {op} ")),
            _ => format!("{} {}", self.mnemonic(op), reads.join(", ")),
        };
        match writes.as_slice() {
            [] => right.trim_end().into(),
            _ => format!("{} = {}", writes.join(", "), right.trim_end()),
        }
    }

    fn leaf(&self, leaf: Leaf) -> String {
        match leaf {
            Leaf::Word(word) => word.to_string(),
            Leaf::Data(Data::Buf(buf)) => buf.to_string(),
            Leaf::Data(Data::Const(id)) => match self.constants.get(id.index()) {
                Some(bytes) => format!("\"{}\"", bytes.escape_ascii()),
                None => format!("{id:?}"),
            },
        }
    }

    /// The operation, with all of it that is not an operand.
    #[rustfmt::skip]
    fn mnemonic(&self, op: &Op) -> String {
        let map = op.map().map_or("", |map| &self.maps[map.index()].name);
        match op {
            Op::Copy { .. } | Op::Assign { .. } | Op::Binary { .. } => String::new(),
            Op::Unary { op: UnaryOp::Wrap(int), .. } => int.to_string(),
            Op::Unary { op: UnaryOp::SwapBytes(bytes), .. } => format!("swap{}", bytes * 8),
            Op::Input { input, .. } => format!("{input:?}"),
            Op::Lookup { table, .. } => format!("lookup table{}", table.0),
            Op::Load { space, offset, int, .. } => format!("load {int} {space:?}{offset:+}"),
            Op::Read { space, .. } => format!("read {space:?}"),
            Op::ReadText { space, .. } => format!("read_text {space:?}"),
            Op::Slice { offset, .. } => format!("slice +{offset}"),
            Op::Resolve { among, .. } => format!("resolve 1/{}", among.len()),
            Op::Append { .. } => "append".into(),
            Op::Embed { offset, .. } => format!("embed +{offset}"),
            Op::Put { offset, int, .. } => format!("put {int} +{offset}"),
            Op::Get { int, .. } => format!("get {int}"),
            Op::Length { .. } => "length".into(),
            Op::Equal { .. } => "equal".into(),
            Op::Find { .. } => "find".into(),
            Op::AddressOf { .. } => "address_of".into(),
            Op::Comm { .. } => "comm".into(),
            Op::Stack { .. } => "stack".into(),
            Op::Field { field, .. } => format!("field {field:?}"),
            Op::MapGet { .. } => format!("get {map}"),
            Op::MapSet { .. } => format!("set {map}"),
            Op::MapUpdate { op, .. } => format!("update {map} {op}"),
            Op::Aggregate { .. } => format!("aggregate {map}"),
            Op::MapDelete { .. } => format!("delete {map}"),
            Op::MapLength { .. } => format!("length {map}"),
            Op::Emit { event, .. } => format!("emit {}", self.action(&self.events[event.index()].action)),
            Op::Fault(cause) => format!("fault {cause:?}"),
            Op::Signal { thread_only: false, .. } => "signal".into(),
            Op::Signal { thread_only: true, .. } => "signal_thread".into(),
            Op::WriteUser { .. } => "write_user".into(),
            Op::Override { .. } => "override".into(),
            Op::DebugPrint { format, .. } => format!("debug {}", self.leaf(Leaf::Data(Data::Const(*format)))),
            Op::PinnedHas { .. } => "pinned_has".into(),
            Op::SocketCookie { .. } => "socket_cookie".into(),
            Op::If { .. } => "if".into(),
            Op::Loop { .. } => "loop".into(),
            Op::Range { .. } => "range".into(),
            Op::ForEach { .. } => format!("each {map}"),
            Op::Break => "break".into(),
            Op::Continue => "continue".into(),
            Op::Return(_) => "return".into(),
        }
    }

    fn action(&self, action: &Action) -> String {
        let name = |map: &super::MapId| &self.maps[map.index()].name;
        match action {
            Action::Printf(_) => "Printf".into(),
            Action::Message(severity, _) => format!("Message({severity})"),
            Action::Cat(_) => "Cat".into(),
            Action::System(_) => "System".into(),
            Action::Time(_) => "Time".into(),
            Action::Table(_) => "Table".into(),
            Action::PrintMap(map, after) => format!("PrintMap({}, {after:?})", name(map)),
            Action::Clear(map) => format!("Clear({})", name(map)),
            Action::Zero(map) => format!("Zero({})", name(map)),
            other => format!("{other:?}"),
        }
    }
}

impl Display for Reg {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "r{}", self.0)
    }
}

impl Display for Buf {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "b{}", self.0)
    }
}

impl Display for Dest {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Dest::Reg(reg) => reg.fmt(f),
            Dest::Buf(buf) => buf.fmt(f),
        }
    }
}

impl Display for Word {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Word::Reg(reg) => reg.fmt(f),
            Word::Imm(word) if i32::try_from(word as i64).is_ok() => (word as i64).fmt(f),
            Word::Imm(word) => write!(f, "{word:#x}"),
        }
    }
}

impl Display for BinaryOp {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (symbol, signed) = match *self {
            Self::Add => ("+", false),
            Self::Sub => ("-", false),
            Self::Mul => ("*", false),
            Self::Div { signed } => ("/", signed),
            Self::Rem { signed } => ("%", signed),
            Self::And => ("&", false),
            Self::Or => ("|", false),
            Self::Xor => ("^", false),
            Self::Shl => ("<<", false),
            Self::Shr { signed } => (">>", signed),
            Self::Eq => ("==", false),
            Self::Ne => ("!=", false),
            Self::Lt { signed } => ("<", signed),
            Self::Le { signed } => ("<=", signed),
        };
        write!(f, "{}{symbol}", if signed { "s" } else { "" })
    }
}
