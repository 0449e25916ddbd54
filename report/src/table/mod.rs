//! A tool's records and maps as columns, histograms or JSON objects, in BCC's layouts.

mod column;
mod entry;
mod histogram;
mod statistics;

use std::io::Write;

pub use column::{Column, Style, csv_cell};
pub use entry::{Datum, Entry};
pub use histogram::write_histogram;
pub use statistics::{Joined, Statistics};

use crate::script::json_string;

impl Entry {
    /// Every field and statistic, as one line. Numbers keep the script's units.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        out.push(b'{');
        self.write_json_members(out);
        out.extend(b"}\n");
    }

    fn write_json_members(&self, out: &mut Vec<u8>) {
        let start = out.len();
        let member = |out: &mut Vec<u8>, name: &str| {
            let comma = if out.len() > start { ", " } else { "" };
            let _ = write!(out, "{comma}\"{}\": ", name.trim_start_matches('@'));
        };
        for (name, datum) in &self.fields {
            member(out, name);
            match datum {
                Datum::Number(number) => _ = write!(out, "{number}"),
                Datum::Text(text) => json_string(out, text),
                Datum::Words(_) => json_list(out, datum.words(), json_string),
                Datum::Stack(frames) => {
                    json_list(out, frames, |out, frame| json_string(out, frame.as_bytes()))
                }
            }
        }
        for (name, statistics) in &self.statistics {
            member(out, name);
            statistics.write_json(out);
        }
        if !self.details.is_empty() {
            member(out, "details");
            json_list(out, &self.details, |out, detail| {
                out.push(b'{');
                detail.write_json_members(out);
                out.push(b'}');
            });
        }
    }
}

fn json_list<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Vec<u8>, T),
) {
    out.push(b'[');
    for (position, item) in items.into_iter().enumerate() {
        out.extend(if position > 0 { &b", "[..] } else { b"" });
        write(out, item);
    }
    out.push(b']');
}
