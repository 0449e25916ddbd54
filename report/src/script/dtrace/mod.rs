//! What a D program prints, in DTrace's layout.

mod aggregation;
mod datum;
mod distribution;

use std::io::Write;

use foldhash::HashMap;
use sonde_dsl::dtrace::{self, Field, Format, Layout, Part, Settings, Step, View};
use sonde_dsl::engine::Row;
use sonde_dsl::ir::Map;
use sonde_dsl::record::Record;
use sonde_dsl::types::Type;

use self::aggregation::Aggregation;
use self::datum::Datum;
use super::escape::terminal_text;
use super::printer::Printer;
use super::value::Values;

const WIDEST_FIELD: u64 = 65_536;

/// The state of a D program's output.
pub struct Consumer<'a> {
    layout: &'a Layout,
    aggregations: Vec<Aggregation<'a>>,
    /// As `setopt` has left them.
    settings: Settings,
    has_heading: bool,
    /// For `-F`, by thread.
    flows: HashMap<u64, Flow>,
}

#[derive(Default)]
struct Flow {
    depth: usize,
    /// The probe and the clause that printed last.
    last: (u32, usize),
}

/// The values of an event that are yet to be printed.
struct Arguments<'t, 'r> {
    types: std::slice::Iter<'t, Type>,
    record: Record<'r>,
}

impl<'t> Arguments<'t, '_> {
    fn next_type(&mut self) -> &'t Type {
        self.types.next().unwrap_or(&Type::Void)
    }

    fn number(&mut self) -> i64 {
        self.next_type();
        self.record.word() as i64
    }
}

impl<'a> Consumer<'a> {
    pub fn new(layout: &'a Layout) -> Self {
        Self {
            aggregations: layout.aggregations.iter().map(Aggregation::new).collect(),
            settings: layout.settings.clone(),
            has_heading: false,
            flows: HashMap::default(),
            layout,
        }
    }

    /// Takes the rows that the engine has for a map. `is_emptied` says that it no longer has them.
    pub fn update(&mut self, map: &Map, rows: &[Row], is_emptied: bool, values: &mut Values) {
        let mut known = self.aggregations.iter_mut();
        if let Some(aggregation) = known.find(|each| each.about.name == map.name) {
            aggregation.update(map, rows, is_emptied, values);
        }
    }

    /// Prints what one clause recorded.
    pub fn event(&mut self, ty: &Type, record: Record, printer: &mut Printer) {
        let Type::Tuple(types) = ty else {
            return;
        };
        let (out, values) = (&mut printer.output.buffer, &mut printer.values);
        let types = types.iter();
        let mut arguments = Arguments { types, record };
        let [index, place, function] = [(); 3].map(|()| arguments.number() as u64);
        let (layout, index) = (self.layout, index as usize);
        let Some(dtrace::Record { steps, .. }) = layout.records.get(index) else {
            return;
        };
        let is_quiet = layout.settings.quiet;
        if !is_quiet {
            self.probe(out, index, place, values.constant(function));
        }
        for step in steps {
            match step {
                Step::Trace(view) => {
                    let ty = arguments.next_type();
                    let datum = Datum::read(ty, &mut arguments.record, *view, values);
                    datum.trace(out, ty, is_quiet);
                }
                Step::Printf(format) => printf(out, format, &mut arguments, values),
                Step::Printa(format, columns) => {
                    if format.is_none() {
                        out.push(b'\n');
                    }
                    self.print(out, format.as_ref(), columns, values);
                }
                Step::Truncate(index) => self.aggregations[*index].truncate(arguments.number()),
                Step::Normalize(index) => self.aggregations[*index].divisor = arguments.number(),
                Step::SetOption(option) => _ = self.settings.set(option),
                Step::Clear(index) => self.aggregations[*index].clear(),
            }
        }
        printer.verbatim(if is_quiet { b"" } else { b"\n" });
    }

    /// Prints each aggregation that the program has not.
    pub fn finish(&mut self, printer: &mut Printer) {
        printer.verbatim(b"\n");
        for index in 0..self.aggregations.len() {
            if !self.aggregations[index].is_printed {
                self.print(
                    &mut printer.output.buffer,
                    None,
                    &[index],
                    &mut printer.values,
                );
                printer.output.flush_if_full();
            }
        }
    }

    fn print(
        &mut self,
        out: &mut Vec<u8>,
        format: Option<&Format>,
        columns: &[usize],
        values: &mut Values,
    ) {
        let chosen: Vec<_> = columns
            .iter()
            .map(|&index| &self.aggregations[index])
            .collect();
        let has_rows = aggregation::print(out, format, &chosen, self.settings.order, values);
        for &index in columns {
            self.aggregations[index].is_printed |= has_rows;
        }
    }

    /// Starts a line. `place` is the CPU, with the thread above it if calls are indented.
    fn probe(&mut self, out: &mut Vec<u8>, index: usize, place: u64, function: &[u8]) {
        let (probe, is_flow) = (
            &self.layout.records[index].probe,
            self.layout.settings.flow_indent,
        );
        if !std::mem::replace(&mut self.has_heading, true) {
            let _ = match is_flow {
                true => writeln!(out, "CPU {:<41}", "FUNCTION"),
                false => writeln!(out, "CPU {:>6} {:>32}", "ID", "FUNCTION:NAME"),
            };
        }
        let (cpu, id) = (place as u32, probe.id_in(function));
        let mut name = Vec::with_capacity(64);
        let is_end = |end| probe.name.rsplit('-').next() == Some(end);
        let mut has_arrow = false;
        if is_flow {
            let flow = self.flows.entry(place >> 32).or_default();
            let is_same_firing = flow.last.0 == id && flow.last.1 < index;
            let [enters, returns] = ["entry", "return"].map(|end| is_end(end) && !is_same_firing);
            flow.last = (id, index);
            flow.depth = flow.depth.saturating_sub(returns.into());
            name.resize(2 * flow.depth.min(256), b' ');
            flow.depth += usize::from(enters);
            has_arrow = enters || returns;
            name.extend(
                match (enters, probe.provider == "syscall") {
                    _ if !has_arrow => "| ",
                    (true, true) => " => ",
                    (true, false) => " -> ",
                    (false, true) => " <= ",
                    (false, false) => " <- ",
                }
                .as_bytes(),
            );
            if flow.depth == 0 && returns {
                self.flows.remove(&(place >> 32));
            }
        }
        terminal_text(&mut name, function);
        if !has_arrow {
            name.push(b':');
            terminal_text(&mut name, probe.name.as_bytes());
        }
        let name = String::from_utf8_lossy(&name);
        let _ = match is_flow {
            true => write!(out, "{cpu:3} {name:<41} "),
            false => write!(out, "{cpu:3} {id:6} {name:>32} "),
        };
    }
}

fn printf(out: &mut Vec<u8>, format: &Format, arguments: &mut Arguments, values: &mut Values) {
    for part in &format.0 {
        let mut field: Field = match part {
            Part::Field(field) => *field,
            Part::Text(text) => {
                out.extend_from_slice(text);
                continue;
            }
        };
        let [width, precision] = field
            .stars
            .map(|is_given| is_given.then(|| arguments.number()));
        let size = |number: i64| Some(number.unsigned_abs().min(WIDEST_FIELD) as u32);
        if let Some(width) = width {
            field.conversion.flags.left |= width < 0;
            field.conversion.width = size(width);
        }
        if let Some(precision) = precision {
            field.conversion.precision = size(precision).filter(|_| precision >= 0);
        }
        match arguments.next_type() {
            ty @ (Type::String(_) | Type::Interned(_)) if field.letter == b's' => {
                let notation = super::Notation::Terminal;
                values.convert(out, &field.conversion, ty, &mut arguments.record, notation);
            }
            ty => Datum::read(ty, &mut arguments.record, View::Whole, values)
                .fill(out, &field, ty, values),
        }
    }
}
