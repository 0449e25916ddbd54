//! `-o` with the name of a profile, for any script: its maps that are keyed by stacks go there.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use sonde_dsl::engine::{Engine, Row};
use sonde_dsl::ir::{Action, AfterRead, Map, MapValue, Program};
use sonde_dsl::source::Source;
use sonde_report::profile::rows::{Field, StackRow};
use sonde_report::profile::{About, Format, Profile, Unit};
use sonde_report::script::Values;

use super::{Destination, now};
use crate::log::Log;
use crate::run::{self, Settings, Sink};

/// Runs a script whose `settings.output` is a profile. All else that it prints is printed as usual.
pub fn run_to_profile(script: Source, mut settings: Settings, format: Format) -> Result<u8> {
    let mut sink = ScriptStacks {
        destination: Destination::new(settings.output.take()),
        log: settings.log,
        format,
        profile: Profile::default(),
        latest: BTreeMap::new(),
        negative_rows: 0,
    };
    let status = run::run(script, &settings, &mut sink)?;
    Ok(status.max(sink.destination.status()))
}

struct ScriptStacks {
    destination: Destination,
    log: Log,
    format: Format,
    profile: Profile,
    /// By name, the last printing of each map that is never emptied, and so holds all before it.
    latest: BTreeMap<String, Vec<Row>>,
    negative_rows: usize,
}

fn stack_maps(program: &Program) -> impl Iterator<Item = &Map> {
    program.maps.iter().filter(|map| StackRow::can_read(map))
}

fn is_ever_emptied(program: &Program, map: &Map) -> bool {
    program.events.iter().any(|event| match event.action {
        Action::PrintMap(_, AfterRead::Keep) => false,
        Action::PrintMap(id, _) | Action::Clear(id) | Action::Zero(id) => {
            program.maps[id.index()].name == map.name
        }
        _ => false,
    })
}

impl ScriptStacks {
    fn add(&mut self, map: &Map, rows: &[Row], values: &mut Values) {
        let is_one_of_several = stack_maps(values.program).count() > 1;
        for row in rows {
            let Some(mut row) = StackRow::read(map, row, values) else {
                self.negative_rows += 1;
                continue;
            };
            if is_one_of_several {
                row.fields
                    .insert(0, ("".into(), Field::Text(map.name.clone())));
            }
            row.add_to(&mut self.profile, false);
        }
    }
}

impl Sink for ScriptStacks {
    fn compiled(&mut self, program: &Program) -> Result<()> {
        let names = Vec::from_iter(stack_maps(program).map(|map| &*map.name));
        ensure!(
            !names.is_empty(),
            "the name after -o asks for a profile, but the script has no map of numbers that is \
             keyed by a stack, such as @[ustack] = count()"
        );
        let only_counts = stack_maps(program).all(|map| map.value == MapValue::Count);
        self.profile.about = About {
            title: names.join(", "),
            unit: if only_counts {
                Unit::Samples
            } else {
                Unit::Count
            },
            start: now(),
            ..About::default()
        };
        self.destination.open()
    }

    fn takes(&self, map: &Map) -> bool {
        StackRow::can_read(map)
    }

    fn map(&mut self, map: &Map, rows: Vec<Row>, values: &mut Values) -> Result<()> {
        match is_ever_emptied(values.program, map) {
            true => self.add(map, &rows, values),
            false => _ = self.latest.insert(map.name.clone(), rows),
        }
        Ok(())
    }

    fn finish(&mut self, _: &mut dyn Engine, values: &mut Values) -> Result<()> {
        for map in stack_maps(values.program) {
            let rows = self.latest.remove(&map.name).unwrap_or_default();
            self.add(map, &rows, values);
        }
        if let count @ 1.. = self.negative_rows {
            (self.log).warning(format_args!(
                "{count} stacks with negative values are left out"
            ));
        }
        self.profile.about.duration = now().saturating_sub(self.profile.about.start);
        (self.destination).write(|out| self.format.write(&self.profile, out))?;
        if !self.log.quiet {
            self.destination.report(&self.profile);
        }
        Ok(())
    }
}
