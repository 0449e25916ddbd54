//! A heap's totals and root paths, as text or JSON.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::json;
use sonde_dotnet::heap::{Dominators, Graph, Node, Paths, brief_type_name};
use sonde_report::digits::grouped;
use sonde_report::profile::printable;

use super::View;

const PATHS_SHOWN: usize = 10;
/// A path through a deep structure shows this many steps at each end.
const STEPS_SHOWN: usize = 20;

/// Count, size and retained size, by the names of a type and of its assembly's file.
pub type Totals = BTreeMap<(String, String), [i128; 3]>;

pub fn totals_by_name(graph: &Graph) -> Totals {
    let mut totals = Totals::new();
    for of_type in Dominators::new(graph).by_type(graph) {
        let ty = graph.ty(of_type.ty);
        let file = ty.module.rsplit(['/', '\\']).next().unwrap_or_default();
        if of_type.size != 0 {
            let sums = totals.entry((ty.name.clone(), file.into())).or_default();
            let more = [of_type.count, of_type.size, of_type.retained];
            *sums = [0, 1, 2].map(|column| sums[column] + i128::from(more[column]));
        }
    }
    totals
}

pub fn by_type(graph: &Graph, view: &View) -> String {
    table(totals_by_name(graph), view, "")
}

pub fn changes(before: Totals, mut after: Totals, view: &View) -> String {
    for (name, old) in before {
        let new = after.entry(name).or_default();
        *new = [0, 1, 2].map(|column| new[column] - old[column]);
    }
    after.retain(|_, change| *change != [0; 3]);
    table(after, view, "+")
}

fn table(totals: Totals, view: &View, plus: &str) -> String {
    let number = |value: i128| match value {
        1.. => format!("{plus}{}", grouped(value)),
        0 => "0".into(),
        _ => format!("-{}", grouped(-value)),
    };
    let sum = |column: usize| number(totals.values().map(|row| row[column]).sum());
    let mut text = match view.json {
        true => String::new(),
        false => format!(
            "{:>15}  GC Heap bytes\n{:>15}  GC Heap objects\n\n{:>15}  {:>11}  {:>15}  Type\n",
            sum(1),
            sum(0),
            "Object Bytes",
            "Count",
            "Retained Bytes"
        ),
    };
    let mut rows = Vec::from_iter(totals);
    rows.sort_by_key(|(_, [count, size, _])| Reverse((*size, *count)));
    rows.truncate(view.top.unwrap_or(usize::MAX));
    for ((name, module), row) in rows {
        text += &if view.json {
            let [count, bytes, retained] = row.map(|value| value as i64);
            json!({"type": name, "module": module, "count": count, "bytes": bytes, "retained": retained})
                .to_string()
        } else {
            let [count, size, retained] = row.map(number);
            let module = if module.is_empty() {
                module
            } else {
                format!("  [{module}]")
            };
            printable(&format!(
                "{size:>15}  {count:>11}  {retained:>15}  {name}{module}"
            ))
            .into()
        };
        text.push('\n');
    }
    text
}

pub fn roots(graph: &Graph, name: &str, view: &View) -> Result<String> {
    let wanted = types_named(graph, name);
    let paths = Paths::new(graph);
    let is_wanted = |node| wanted[graph.type_of(node).index()] && graph.size(node) != 0;
    let groups = paths.grouped(graph, is_wanted);
    ensure!(
        !groups.is_empty(),
        "no live object has a type named '{name}'"
    );

    let (mut text, shown) = (String::new(), view.top.unwrap_or(PATHS_SHOWN));
    for group in groups.iter().take(shown) {
        let steps = steps(graph, &paths.to(group.example).unwrap_or_default());
        if view.json {
            text += &json!({"count": group.count, "bytes": group.size, "path": steps}).to_string();
        } else {
            let (count, size) = (grouped(group.count), grouped(group.size));
            text += &format!("{count} objects, {size} bytes, by paths such as:\n");
            steps
                .iter()
                .for_each(|step| text += &format!("    {}\n", printable(&brief_type_name(step))));
        }
        text.push('\n');
    }
    if groups.len() > shown && !view.json {
        text += &format!("{} more kinds of path: use --top\n", groups.len() - shown);
    }
    Ok(text)
}

/// By type: those with exactly that name, else with it after a namespace, else with it anywhere.
fn types_named(graph: &Graph, name: &str) -> Vec<bool> {
    let closeness = |other: &str| match other.strip_suffix(name) {
        Some("") => 3,
        Some(start) if start.ends_with(['.', '+']) => 2,
        _ => u8::from(other.contains(name)),
    };
    let all = Vec::from_iter(graph.types().iter().map(|ty| closeness(&ty.name)));
    let best = all.iter().copied().max().unwrap_or(0).max(1);
    all.into_iter().map(|it| it == best).collect()
}

fn steps(graph: &Graph, path: &[Node]) -> Vec<String> {
    let runs = path[1..].chunk_by(|&a, &b| graph.type_of(a) == graph.type_of(b));
    let mut steps = Vec::from_iter(runs.map(|run| {
        let name = &graph.ty(graph.type_of(run[0])).name;
        match run.len() {
            1 => name.clone(),
            count => format!("{name} ({count} in a row)"),
        }
    }));
    if let Some(left_out @ 2..) = steps.len().checked_sub(2 * STEPS_SHOWN) {
        let middle = STEPS_SHOWN..STEPS_SHOWN + left_out;
        steps.splice(middle, [format!("[{left_out} more steps]")]);
    }
    steps
}
