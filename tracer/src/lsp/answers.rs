//! What the server says about a document, in the protocol's terms.

use serde_json::{Value, json};
use sonde_dsl::diagnostic::{Diagnostic, Severity};
use sonde_dsl::dtrace;
use sonde_dsl::editor::{self, Answer, Completion, Kind};
use sonde_dsl::source::FileId;
use sonde_dsl::{Compilation, Options};
use sonde_host::Machine;

use super::document::Document;
use super::probes;

/// Past this, the editor is told to ask again as the word grows.
const MOST_COMPLETIONS: usize = 1000;

/// Errors about what the script will be given, or allowed, only when it runs.
const UNKNOWABLE: [&str; 4] = [
    "tracefs",
    "Positional parameter",
    "at least path or pid",
    "requires --unsafe",
];

fn options() -> Options {
    Options {
        allow_unsafe: true,
        child_pid: Some(std::process::id()),
        ..Options::default()
    }
}

fn compile(document: &Document, machine: &Machine) -> Compilation {
    let source = document.source.clone();
    if !document.is_d {
        return sonde_dsl::compile_unoptimized(source, &options(), machine);
    }
    let mut options = dtrace::Options {
        process: crate::dtrace::about_this_process(None),
        target: Some(std::process::id()),
        ..Default::default()
    };
    // The target is a stand-in, which lacks the real one's functions.
    options.settings.allow_no_probes = source.text.contains('$');
    (
        options.settings.default_operands,
        options.settings.destructive,
    ) = (true, true);
    let last_part = dtrace::LastPart::Name;
    dtrace::compile(&[dtrace::Piece { source, last_part }], &options, machine).0
}

pub fn diagnostics(document: &Document, machine: &Machine) -> Vec<Value> {
    let Compilation {
        mut diagnostics,
        sources,
        ..
    } = compile(document, machine);
    // This only repeats what is said about each of the probe's names.
    if diagnostics.len() > 1 {
        diagnostics.retain(|each| !each.message.starts_with("Probe has no valid attach points"));
    }
    let convert = |Diagnostic {
                       severity,
                       mut message,
                       spans,
                       hint,
                   }| {
        let own = spans.iter().find(|span| span.file == FileId(0));
        if let (None, Some(&elsewhere)) = (own, spans.first()) {
            message = format!("{}: {message}", sources.locate(elsewhere));
        }
        let severity = match severity {
            _ if UNKNOWABLE.iter().any(|words| message.contains(words)) => 3,
            Severity::Error => 1,
            Severity::Warning => 2,
        };
        json!({
            "range": document.range(own.map_or(0..0, |span| span.start as usize..span.end as usize)),
            "message": hint.map_or(message.clone(), |hint| format!("{message}\n{hint}")),
            "severity": severity,
            "source": "sonde",
        })
    };
    diagnostics.into_iter().map(convert).collect()
}

fn markdown(text: &str) -> Value {
    json!({ "kind": "markdown", "value": text })
}

pub fn completion(document: &Document, offset: usize, machine: &Machine) -> Option<Value> {
    let (replaced, found) = match editor::complete(&document.source, offset, &options(), machine) {
        Answer::Known(replaced, found) => (replaced, found),
        Answer::Probe(name) => {
            let (length, found) = probes::complete(&document.source.text[name], machine);
            (offset - length..offset, found)
        }
        Answer::Nothing => return None,
    };
    let range = document.range(replaced);
    let item = |Completion {
                    text,
                    kind,
                    detail,
                    documentation,
                }: &Completion| {
        let kind = match kind {
            Kind::Function => 3,
            Kind::Field => 5,
            Kind::Variable => 6,
            Kind::Setting => 10,
            Kind::Keyword => 14,
            Kind::Type => 22,
            Kind::Probe => 23,
        };
        let mut item =
            json!({ "label": text, "kind": kind, "textEdit": { "range": range, "newText": text } });
        if !detail.is_empty() {
            item["detail"] = json!(detail);
        }
        if !documentation.is_empty() {
            item["documentation"] = markdown(documentation);
        }
        item
    };
    let items: Vec<_> = found.iter().take(MOST_COMPLETIONS).map(item).collect();
    Some(json!({ "isIncomplete": found.len() > MOST_COMPLETIONS, "items": items }))
}

pub fn hover(document: &Document, offset: usize, machine: &Machine) -> Option<Value> {
    let (word, text) = match editor::describe(&document.source, offset, &options(), machine) {
        Answer::Known(word, text) => (word, text),
        Answer::Probe(name) => (
            name.clone(),
            probes::describe(&document.source.text[name], machine)?,
        ),
        Answer::Nothing => return None,
    };
    Some(json!({ "contents": markdown(&text), "range": document.range(word) }))
}

pub fn definition(document: &Document, offset: usize, _: &Machine) -> Option<Value> {
    let heading = editor::definition(&document.source.text, offset)?;
    Some(json!({ "uri": document.uri, "range": document.range(heading) }))
}

/// Nothing, for a script that does not parse: its diagnostics say why.
pub fn formatting(document: &Document) -> Option<Value> {
    let before = &*document.source.text;
    let after = sonde_dsl::lay_out(FileId(0), before, sonde_dsl::Style::Compact).ok()?;
    if after == before {
        return Some(json!([]));
    }
    let after = if document.has_crlf {
        after.replace('\n', "\r\n")
    } else {
        after
    };
    Some(json!([{ "range": document.range(0..before.len()), "newText": after }]))
}
