//! Samples as Chromium's trace events: a frame begins and ends as a thread's stack changes.

use std::io::{self, BufWriter, Write};

use foldhash::HashMap;
use sonde_dotnet::nettrace::Header;
use sonde_dotnet::samples::{Run, Samples};

use super::profile::describe;

/// How long a thread's last sample lasts, and the longest that any does.
const PERIOD: u64 = 1_000_000;
const LONGEST_GAP: u64 = 20 * PERIOD;

pub fn write(samples: &Samples, header: &Header, out: &mut dyn Write) -> io::Result<()> {
    // Calls from two places in one method are one frame, so frames are told apart by their text.
    let mut ids = HashMap::default();
    let mut texts = Vec::new();
    let frames = samples.nodes.iter().map(|node| {
        let frame = samples.frame(node)?;
        let (name, _, module) = describe(&frame);
        let [name, module] = [name, module].map(serde_json::Value::from);
        let entry = ids.entry(format!(r#""name":{name},"cat":{module}"#));
        Some(*entry.or_insert_with_key(|text| {
            texts.push(text.clone());
            texts.len() - 1
        }))
    });
    let frames: Vec<Option<usize>> = frames.collect();
    let stack_of = |run: &Run| {
        let nodes = std::iter::successors(Some(run.stack), |it| samples.nodes[*it as usize].caller);
        let mut stack: Vec<_> = nodes.filter_map(|node| frames[node as usize]).collect();
        stack.reverse();
        stack
    };
    let thread = |run: &Run| (samples.pid(run), run.thread);
    let mut runs: Vec<&Run> = samples.runs.iter().collect();
    runs.sort_by_key(|run| (thread(run), run.first));

    let mut out = BufWriter::with_capacity(1 << 16, out);
    write!(out, r#"{{"displayTimeUnit":"ms","traceEvents":["#)?;
    let mut comma = "";
    let mut open: Vec<usize> = Vec::new();
    let mut change_to = |stack: Vec<usize>, (pid, tid), time: u64| {
        let micros = time.saturating_sub(header.start_time) as f64 / 1e3;
        let shared = open.iter().zip(&stack).take_while(|(a, b)| a == b).count();
        let ends = open[shared..].iter().rev().map(|frame| (frame, 'E'));
        for (&frame, phase) in ends.chain(stack[shared..].iter().map(|frame| (frame, 'B'))) {
            let (comma, text) = (std::mem::replace(&mut comma, ","), &texts[frame]);
            writeln!(
                out,
                r#"{comma}{{{text},"ph":"{phase}","ts":{micros},"pid":{pid},"tid":{tid}}}"#
            )?;
        }
        open = stack;
        io::Result::Ok(())
    };
    for (index, run) in runs.iter().enumerate() {
        change_to(stack_of(run), thread(run), run.first)?;
        let follows = |next: &&Run| {
            thread(next) == thread(run) && next.first.saturating_sub(run.last) <= LONGEST_GAP
        };
        if !runs.get(index + 1).is_some_and(follows) {
            change_to(Vec::new(), thread(run), run.last.saturating_add(PERIOD))?;
        }
    }
    writeln!(out, "]}}")?;
    out.flush()
}
