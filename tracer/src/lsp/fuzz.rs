//! The fuzzing target for the language server's documents and positions.

use lsp_server::{Notification, Request};
use serde_json::json;
use sonde_fuzz::{keep, seeds};

use super::{Machine, Server};

pub fn documents() -> Vec<Vec<u8>> {
    seeds::texts(&[
        "\x01\x09macro twice(x) { x * 2 }\r\nbegin { $é = twice(1); printf(\"𝄞%d\", $é); }\r\n",
        "\x00\x10begin { @m[pid] = (a = 1, b = comm); print(@m[1].a); }",
        "\x00\x03BEGIN { self->x = 1; }\n",
    ])
}

/// The input is a line, a column and a text.
pub fn session(input: &[u8]) -> bool {
    let [line, column, text @ ..] = input else {
        return false;
    };
    // With a probe's parts, an import or a header, the text would lead to this machine's files.
    let text = String::from_utf8_lossy(text)
        .replace([':', '#'], " ")
        .replace("import", "");
    let mut server = Server {
        settings: Default::default(),
        machine: Machine::default(),
        documents: Default::default(),
        changed: Vec::new(),
    };
    let uri = ["file:///nowhere/a.bt", "file:///nowhere/a.d"][usize::from(text.starts_with('B'))];
    let parameters = json!({
        "textDocument": { "uri": uri, "text": text },
        "position": { "line": line, "character": column },
    });
    server.note(Notification::new(
        "textDocument/didOpen".into(),
        &parameters,
    ));
    keep(server.diagnostics(uri.into()));
    for method in ["completion", "hover", "definition", "formatting"] {
        keep(server.answer(Request::new(
            1.into(),
            format!("textDocument/{method}"),
            &parameters,
        )));
    }
    true
}
