//! A trace's stacks as a profile.

use std::io::Read;

use anyhow::{Result, bail};
use sonde_dotnet::nettrace::Reader;
use sonde_dotnet::samples::{Frame, Samples, Wanted, Weight};
use sonde_report::profile::{About, Kind, Profile, Reading, Span, StackId, Unit, printable};

/// The leaf of a sample that was taken outside managed code.
pub const OUTSIDE: &str = "[native or waiting]";
const KINDS_NAMED: usize = 8;

/// For `sonde report`.
pub fn read_profile(source: &mut dyn Read, event: Option<&str>) -> Result<Reading> {
    let reader = &mut Reader::new(source);
    let samples = read_samples(reader, event, false)?;
    let is_one_of_many = event.is_none() && samples.kinds.len() > 1;
    let others = || {
        format!(
            "read {}, and left out {}",
            samples.kinds[0].name,
            list(&samples, 1)
        )
    };
    Ok(Reading {
        left_out: is_one_of_many.then(others),
        ..to_profile(&samples, reader, true).into()
    })
}

pub fn read_samples(
    reader: &mut Reader<impl Read>,
    event: Option<&str>,
    order: bool,
) -> Result<Samples> {
    let samples = Samples::read(reader, Wanted { event, order })?;
    super::warn_of_gaps(reader);
    match event {
        _ if samples.has_chosen => Ok(samples),
        Some(event) if !samples.kinds.is_empty() => {
            bail!(
                "it has no stacks of '{event}', only of {}",
                printable(&list(&samples, 0))
            )
        }
        _ => bail!("none of its events has a stack"),
    }
}

fn list(samples: &Samples, skipped: usize) -> String {
    let kinds = samples.kinds.iter().skip(skipped);
    let short = |name: &str| {
        name.trim_start_matches("Microsoft-Windows-DotNETRuntime/")
            .to_owned()
    };
    let mut names: Vec<_> = kinds.map(|kind| short(&kind.name)).collect();
    if let more @ 1.. = names.len().saturating_sub(KINDS_NAMED) {
        names.splice(KINDS_NAMED.., [format!("{more} more")]);
    }
    names.join(", ")
}

/// A frame's name, kind and module.
pub fn describe<'a>(frame: &'a Frame<'a>) -> (&'a str, Kind, &'a str) {
    match frame {
        Frame::Managed { module, name } => (name, Kind::Jit, module),
        Frame::Native { module, name: "" } => ("[unknown]", Kind::Native, module),
        Frame::Native { module, name } => (name, Kind::guess(name, module), module),
        Frame::Label(name) => (name, Kind::Label, ""),
        Frame::Outside => (OUTSIDE, Kind::Label, ""),
    }
}

/// Unless it `marks_outside`, time outside managed code goes to the last managed method.
pub fn to_profile<R>(samples: &Samples, reader: &Reader<R>, marks_outside: bool) -> Profile {
    let header = reader.header();
    let mut profile = Profile::new(About {
        unit: match samples.kinds[0].weight {
            Weight::Samples => Unit::Samples,
            Weight::Bytes => Unit::Bytes,
            Weight::Events => Unit::Count,
        },
        start: header.start_unix_ns,
        duration: samples.end_time.saturating_sub(header.start_time),
        ..About::default()
    });
    let mut is_used = vec![false; samples.nodes.len()];
    (samples.runs.iter()).for_each(|run| is_used[run.stack as usize] = true);
    for (index, node) in samples.nodes.iter().enumerate().rev() {
        if let Some(caller) = node.caller {
            is_used[caller as usize] |= is_used[index];
        }
    }
    let mut stacks = Vec::with_capacity(samples.nodes.len());
    for (node, is_used) in samples.nodes.iter().zip(is_used) {
        let caller = (node.caller).map_or(StackId::EMPTY, |caller| stacks[caller as usize]);
        let frame = is_used.then(|| samples.frame(node)).flatten();
        let frame = frame.filter(|frame| marks_outside || *frame != Frame::Outside);
        stacks.push(frame.map_or(caller, |frame| {
            let (name, kind, module) = describe(&frame);
            let frame = profile.frame(name, kind, module);
            profile.call(caller, frame)
        }));
    }
    for run in &samples.runs {
        let thread = profile.thread(samples.pid(run), run.thread as u32, "");
        let [first, last] = [run.first, run.last].map(|it| it.saturating_sub(header.start_time));
        let span = Some(Span { first, last });
        profile.add(thread, stacks[run.stack as usize], run.weight, span);
    }
    profile
}
