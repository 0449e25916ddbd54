//! The `pid` provider, and the USDT providers that programs bring.

use foldhash::HashMap;

use super::functions::function_of;
use super::{Family, Finder, Found, Match, Refusal, ends, quoted};
use crate::dtrace::description::{ProbeName, covers, is_pattern, widened};
use crate::host::CodeFile;
use crate::probe::{ProbePoint, Target};

/// `libc` names `libc.so.6`, as it does in DTrace, and so does another system's `libc.so.1`.
fn covers_module(part: &str, module: &str) -> bool {
    let stem = part.split_once(".so").map_or(part, |(stem, _)| stem);
    let rest = module.strip_prefix(stem).map(str::as_bytes);
    covers(part, module) || matches!(rest, Some([b'.', ..] | [b'-', b'0'..=b'9', ..]))
}

fn files(finder: &Finder, module: &str, process: u32) -> Result<Vec<CodeFile>, Refusal> {
    let running = Some(process).filter(|&process| Some(process) != finder.command);
    let all = finder.host.code_files(running);
    let all = all.map_err(|message| Refusal::absent(message, None))?;
    let is_wanted = |(index, file): &(usize, &CodeFile)| {
        covers_module(module, &file.name) || *index == 0 && module == "a.out"
    };
    let wanted = all.iter().enumerate().filter(is_wanted);
    let wanted: Vec<_> = wanted.map(|(_, file)| file.clone()).collect();
    if wanted.is_empty() {
        let names: Vec<_> = all.iter().map(|file| &*file.name).collect();
        let hint = format!("It has: {}.", names.join(", ").escape_debug());
        return Err(Refusal::absent(
            format!("pid {process} has no module {module}"),
            hint,
        ));
    }
    Ok(wanted)
}

pub(super) fn functions(finder: &Finder, wanted: &ProbeName, process: u32) -> Found {
    let mut places: Vec<_> = ends(wanted)
        .map(|(name, at_return)| (name, at_return, 0))
        .collect();
    if let Ok(offset) = u64::from_str_radix(&wanted.name, 16) {
        places.push((&wanted.name, false, offset));
    }
    let (mut matches, mut refusal) = (Vec::new(), None);
    for file in files(finder, &wanted.module, process)? {
        for &(name, at_return, offset) in &places {
            let kind = if at_return { "uretprobe" } else { "uprobe" };
            let offset = if offset == 0 {
                String::new()
            } else {
                format!("+{offset}")
            };
            let function = quoted(&(widened(&wanted.function) + &offset));
            let mut points =
                match (finder.host).expand(&format!("{kind}:{}:{function}", quoted(&file.path))) {
                    Ok(points) => points,
                    Err(error) => {
                        // Most files just lack the function.
                        if !error.message.starts_with("No matches") {
                            refusal = Some(error.into());
                        } else if refusal.is_none() && !wanted.module.is_empty() {
                            refusal = Some(Refusal::absent("", error.hint));
                        }
                        continue;
                    }
                };
            points.retain(|point| {
                let symbol = point.name.rsplit(':').next().unwrap_or_default();
                !is_pattern(&wanted.function)
                    || covers(&wanted.function, symbol.trim_end_matches(&offset))
            });
            let process = Some(process);
            for points in without_aliases(points).chunk_by(|left, right| left.name == right.name) {
                matches.push(Match {
                    name: ProbeName::new(
                        &wanted.provider,
                        &file.name,
                        function_of(&points[0]),
                        name,
                    ),
                    family: Family::Code { at_return, process },
                    points: points.into(),
                });
            }
        }
    }
    refusal
        .filter(|_| matches.is_empty())
        .map_or(Ok(matches), Err)
}

/// One call must fire one probe, so each place keeps its plainest name: `malloc`, not
/// `__libc_malloc`.
fn without_aliases(mut points: Vec<ProbePoint>) -> Vec<ProbePoint> {
    let place = |point: &ProbePoint| match &point.target {
        Target::User(site) => site.file_offset,
        _ => 0,
    };
    let rank = |point: &ProbePoint| {
        let name = function_of(point);
        (
            name.starts_with('_'),
            name == "cfree",
            name.len(),
            point.name.clone(),
        )
    };
    let mut best = HashMap::default();
    for point in &points {
        let known = best.entry(place(point)).or_insert_with(|| rank(point));
        *known = rank(point).min(known.clone());
    }
    points.retain(|point| {
        best.get(&place(point)) == Some(&rank(point)) && best.remove(&place(point)).is_some()
    });
    points
}

/// With no process, those of every file that some process has mapped.
pub(super) fn static_probes(
    finder: &Finder,
    wanted: &ProbeName,
    provider: &str,
    process: Option<u32>,
) -> Found {
    let paths = match process {
        Some(process) => files(finder, &wanted.module, process)?,
        None => vec![CodeFile {
            name: String::new(),
            path: "*".into(),
        }],
    };
    let pid = process.map(|pid| pid.to_string()).unwrap_or_default();
    let mut matches: Vec<Match> = Vec::new();
    for file in paths {
        let points = finder
            .host
            .expand(&format!("usdt:{}:*:*", quoted(&file.path)));
        for mut point in points.unwrap_or_default() {
            let mut parts = point.name.rsplit(':');
            let [name, namespace, path] = [(); 3].map(|()| parts.next().unwrap_or_default());
            let module = if process.is_some() {
                &file.name
            } else {
                path.rsplit('/').next().unwrap_or(path)
            };
            let dashed = |text: &str| text.replace("__", "-");
            let either = |part, text| covers(part, text) || covers(part, &dashed(text));
            if !either(provider, namespace)
                || !either(&wanted.name, name)
                || process.is_none() && !covers_module(&wanted.module, module)
            {
                continue;
            }
            let function = finder.host.function_at(&point).unwrap_or_default();
            if !covers(&wanted.function, &function) {
                continue;
            }
            let name = ProbeName::new(
                &(dashed(namespace) + &pid),
                module,
                &function,
                &dashed(name),
            );
            point.function = Some(function);
            let at_return = false;
            match matches.iter_mut().find(|known| known.name == name) {
                Some(known) => known.points.push(point),
                None => matches.push(Match {
                    name,
                    family: Family::Code { at_return, process },
                    points: vec![point],
                }),
            }
        }
    }
    Ok(matches)
}
