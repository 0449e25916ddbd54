//! The tables and heat maps of one run, and the screen that the live ones share.

use std::collections::{BTreeMap, VecDeque};

use foldhash::{HashMap, HashSet};
use sonde_dsl::engine::{Cell, Row};
use sonde_dsl::ir::{Action, Event, Layout, MapId, Program, SiteId, Table};
use sonde_dsl::record::Record;

use super::Selection;
use super::heat::HeatMap;
use super::table::Joined;
use crate::script::number::Number;
use crate::script::printer::Printer;

const ROWS_IN_A_LOG: usize = 20;
const COLUMNS_IN_A_LOG: usize = 60;

/// A terminal that is redrawn in place. Its modes are left alone, so it is sound however sonde ends.
#[derive(Debug, Clone, Copy)]
pub struct Screen {
    pub columns: usize,
    pub rows: usize,
}

impl Screen {
    /// What replaces all that the terminal shows by as much of `lines` as fits.
    pub fn redraw<'l>(self, lines: impl IntoIterator<Item = &'l String>) -> String {
        const HOME: &str = "\x1b[H";
        const CLEAR_TO_LINE_END: &str = "\x1b[K";
        const CLEAR_BELOW: &str = "\x1b[J";
        let mut text = String::from(HOME);
        for line in lines.into_iter().take(self.rows.saturating_sub(1)) {
            text.extend(line.chars().take(self.columns.saturating_sub(1)));
            text += CLEAR_TO_LINE_END;
            text.push('\n');
        }
        text + CLEAR_BELOW
    }
}

#[derive(Default)]
pub struct Views {
    /// Each reading of a map that a view is yet to take, and whether it emptied the map.
    collected: HashMap<MapId, VecDeque<(Vec<Row>, bool)>>,
    heat_maps: BTreeMap<MapId, HeatMap>,
    /// What each call last drew on the screen.
    panels: BTreeMap<SiteId, Vec<String>>,
}

impl Views {
    pub fn collect(&mut self, map: MapId, rows: Vec<Row>, is_emptied: bool) {
        self.collected
            .entry(map)
            .or_default()
            .push_back((rows, is_emptied));
    }

    /// The map now counts from zero again.
    pub fn emptied(&mut self, map: MapId) {
        if let Some(heat_map) = self.heat_maps.get_mut(&map) {
            heat_map.counted.clear();
        }
    }

    fn take(&mut self, map: MapId) -> (Vec<Row>, bool) {
        let reading = self.collected.get_mut(&map).and_then(VecDeque::pop_front);
        reading.unwrap_or_default()
    }

    fn show(
        &mut self,
        printer: &mut Printer,
        site: SiteId,
        mut lines: Vec<String>,
        screen: Option<Screen>,
    ) {
        lines.push(String::new());
        let Some(screen) = screen else {
            return printer.verbatim((lines.join("\n") + "\n").as_bytes());
        };
        self.panels.insert(site, lines);
        printer.verbatim(screen.redraw(self.panels.values().flatten()).as_bytes());
    }

    pub fn table(
        &mut self,
        printer: &mut Printer,
        table: &Table,
        event: &Event,
        mut record: Record,
        screen: Option<Screen>,
    ) {
        let program = printer.values.program;
        let arguments: Vec<_> = event
            .arguments
            .iter()
            .map(|ty| Number::read(ty, &mut record))
            .collect();
        let top = match (arguments[0].whole() as usize, &table.layout) {
            (0, Layout::Live(_)) => {
                share(program, screen).map_or(ROWS_IN_A_LOG, |lines| lines.saturating_sub(1).max(1))
            }
            (top, _) => top,
        };
        let mut rows = Vec::new();
        for &map in &table.maps {
            let (own, is_emptied) = self.take(map);
            is_emptied.then(|| self.emptied(map));
            rows.push(own);
        }
        let joined = Joined::new(program, table, rows, arguments, top);
        match &table.layout {
            Layout::Plain => {
                let map = &program.maps[table.maps[0].index()];
                let cells = joined
                    .lines
                    .iter()
                    .filter_map(|line| Some((&*line.key, line.cells[0].as_ref()?)));
                printer.entries(
                    map,
                    Vec::from_iter(cells).into_iter(),
                    |values, out, cell, notation| {
                        values.cell(out, &map.value, cell, 1, notation);
                    },
                );
            }
            Layout::Format(format) => {
                for line in &joined.lines {
                    printer.text_message("printf", b"", |values, out, notation| {
                        joined.format(values, out, format, line, notation);
                    });
                }
            }
            Layout::Live(headings) if printer.is_json() => {
                printer.open_message("top");
                joined.json(&mut printer.values, &mut printer.output.buffer, headings);
                printer.verbatim(b"}\n");
            }
            Layout::Live(headings) => {
                let lines = joined.align(&mut printer.values, headings);
                self.show(printer, event.site, lines, screen);
            }
        }
    }

    pub fn heat_map(
        &mut self,
        printer: &mut Printer,
        id: MapId,
        site: SiteId,
        screen: Option<Screen>,
    ) {
        let map = &printer.values.program.maps[id.index()];
        let ((rows, is_emptied), height) = (self.take(id), share(printer.values.program, screen));
        let heat_map = self.heat_maps.entry(id).or_default();
        let added = heat_map.add(&rows, printer.values.time_of_day());
        is_emptied.then(|| heat_map.counted.clear());
        if printer.is_json() {
            heat_map.columns.clear();
            let (key, cell) = (Vec::new(), Cell::Buckets(added));
            let whole = sonde_dsl::ir::Map {
                key: None,
                ..map.clone()
            };
            printer.map(&whole, &[Row { key, cell }], Selection::default());
        } else if let Some((screen, height)) = screen.zip(height) {
            let lines = heat_map.draw(map, screen.columns.saturating_sub(1), height);
            self.show(printer, site, lines, Some(screen));
        } else if heat_map.columns.len() >= COLUMNS_IN_A_LOG {
            page(printer, id, heat_map);
        }
    }

    /// Prints the columns of heat maps that no screen or page has shown.
    pub fn finish(&mut self, printer: &mut Printer) {
        for (&id, heat_map) in &mut self.heat_maps {
            if self.panels.is_empty() && !heat_map.columns.is_empty() {
                page(printer, id, heat_map);
            }
        }
    }
}

/// The lines that each of the program's live views may have, if there is a screen.
fn share(program: &Program, screen: Option<Screen>) -> Option<usize> {
    let is_live = |event: &&Event| match &event.action {
        Action::Table(table) => matches!(table.layout, Layout::Live(_)),
        other => matches!(other, Action::HeatMap(_)),
    };
    let sites: HashSet<_> = program
        .events
        .iter()
        .filter(is_live)
        .map(|event| event.site)
        .collect();
    Some((screen?.rows / sites.len().max(1)).saturating_sub(1))
}

fn page(printer: &mut Printer, id: MapId, heat_map: &mut HeatMap) {
    let lines = heat_map.draw(
        &printer.values.program.maps[id.index()],
        usize::MAX,
        usize::MAX,
    );
    heat_map.columns.clear();
    printer.verbatim((lines.join("\n") + "\n\n").as_bytes());
}
