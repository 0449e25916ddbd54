//! The hottest functions, a screenful at a time.

use std::io::{self, Write};

use sonde_report::profile::{Kind, Profile};

use super::flags::Flags;

const ROWS_IN_A_LOG: usize = 20;
const HEADING_ROWS: usize = 3;

pub struct LiveView {
    frequency: f64,
    rows: Option<usize>,
    redraws: bool,
    is_json: bool,
}

impl LiveView {
    pub fn new(flags: &Flags) -> Self {
        Self {
            frequency: flags.number("frequency").unwrap_or(1) as f64,
            rows: flags.number("maxrows").map(|rows| rows as usize),
            redraws: flags.output.is_none() && !flags.is_set("noclear"),
            is_json: flags.is_set("json"),
        }
    }

    pub fn draw(&self, profile: &Profile, time: &str, out: &mut dyn Write) -> io::Result<()> {
        let screen = crate::run::screen().filter(|_| self.redraws);
        let fitting = screen.map(|screen| screen.rows.saturating_sub(HEADING_ROWS + 1));
        let mut functions = profile.functions();
        functions.truncate(self.rows.or(fitting).unwrap_or(ROWS_IN_A_LOG));

        if self.is_json {
            return functions
                .iter()
                .try_for_each(|f| writeln!(out, "{}", f.json(time)));
        }
        let samples = profile.total();
        let of_one_cpu = self.frequency * profile.about.duration as f64 / 1e9;
        let percent =
            |part: u64, whole: f64| format!("{:.1}%", 100.0 * part as f64 / whole.max(1.0));
        let row = |[own, total, cpu, module, name]: [&str; 5]| {
            format!("{own:>7} {total:>7} {cpu:>7}  {module:<20.20} {name}")
        };
        let (title, cpu) = (&profile.about.title, percent(samples, of_one_cpu));
        let mut lines = vec![
            format!("{time}  {title}: {samples} samples, {cpu} CPU"),
            String::new(),
            row(["SELF", "TOTAL", "CPU", "MODULE", "FUNCTION"]),
        ];
        lines.extend(functions.iter().map(|function| {
            let module = match function.frame.module.rsplit('/').next() {
                Some("") | None if function.frame.kind == Kind::Kernel => "[kernel]",
                file => file.unwrap_or_default(),
            };
            let [own, total] = [function.own, function.total].map(|n| percent(n, samples as f64));
            let cpu = percent(function.own, of_one_cpu);
            row([&own, &total, &cpu, module, &function.frame.name])
        }));

        match screen {
            Some(screen) => out.write_all(screen.redraw(&lines).as_bytes()),
            None => writeln!(out, "{}\n", lines.join("\n")),
        }
    }
}
