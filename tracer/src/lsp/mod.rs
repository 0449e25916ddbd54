//! `sonde lsp`: a language server on standard input and output. It compiles, and never runs.

mod answers;
mod document;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod probes;

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use lsp_server::{Connection, ErrorCode, Message, Notification, Request, Response};
use serde_json::{Value, json};
use sonde_host::Machine;

use self::document::Document;

/// Serves an editor, by the Language Server Protocol, on standard input and output.
#[derive(Parser)]
#[command(name = "sonde lsp")]
struct Arguments {
    /// Look for headers here
    #[arg(short = 'I', value_name = "DIRECTORY")]
    include_directories: Vec<PathBuf>,
    /// No effect; some editors pass it
    #[arg(long)]
    stdio: bool,
}

struct Server {
    settings: sonde_host::Settings,
    machine: Machine,
    /// By URI.
    documents: HashMap<String, Document>,
    /// Those whose diagnostics are out of date.
    changed: Vec<String>,
}

pub fn syntax() -> clap::Command {
    Arguments::command()
}

pub fn main(words: &[OsString]) -> Result<u8> {
    let settings = sonde_host::Settings {
        include_directories: Arguments::parse_from(words).include_directories,
        ..Default::default()
    };
    let (connection, threads) = Connection::stdio();
    let (id, _) = connection.initialize_start()?;
    let capabilities = json!({
        "textDocumentSync": { "openClose": true, "change": 1, "save": true },
        "completionProvider": { "triggerCharacters": [".", ">", ":", "$", "@"] },
        "hoverProvider": true,
        "definitionProvider": true,
        "documentFormattingProvider": true,
    });
    let about = json!({ "name": "sonde", "version": env!("CARGO_PKG_VERSION") });
    connection.initialize_finish(
        id,
        json!({ "capabilities": capabilities, "serverInfo": about }),
    )?;

    let mut server = Server {
        machine: Machine::new(settings.clone()),
        documents: HashMap::new(),
        changed: Vec::new(),
        settings,
    };
    let mut status = 1;
    loop {
        // While the user types, only the latest text is compiled.
        let message = match connection.receiver.try_recv() {
            Ok(message) => message,
            Err(_) => {
                if let Some(uri) = server.changed.pop() {
                    connection.sender.send(server.diagnostics(uri).into())?;
                    continue;
                }
                let Ok(message) = connection.receiver.recv() else {
                    break;
                };
                message
            }
        };
        match message {
            Message::Request(request) => {
                status = if request.method == "shutdown" {
                    0
                } else {
                    status
                };
                connection.sender.send(server.answer(request).into())?;
            }
            Message::Notification(notice) if notice.method == "exit" => break,
            Message::Notification(notice) => server.note(notice),
            Message::Response(_) => {}
        }
    }
    drop(connection);
    threads.join()?;
    Ok(status)
}

fn uri_in(parameters: &Value) -> &str {
    parameters["textDocument"]["uri"]
        .as_str()
        .unwrap_or_default()
}

impl Server {
    fn note(&mut self, Notification { method, params }: Notification) {
        let uri = uri_in(&params);
        match &*method {
            "textDocument/didOpen" => {
                let [text, language] = ["text", "languageId"]
                    .map(|name| params["textDocument"][name].as_str().unwrap_or_default());
                self.documents
                    .insert(uri.into(), Document::new(uri, language, text));
            }
            "textDocument/didChange" => {
                let latest = params["contentChanges"]
                    .as_array()
                    .and_then(|changes| changes.last()?["text"].as_str());
                if let (Some(document), Some(text)) = (self.documents.get_mut(uri), latest) {
                    document.set_text(text);
                }
            }
            // Modules may have been loaded, programs rebuilt, and other scripts may import this one.
            "textDocument/didSave" => {
                self.machine = Machine::new(self.settings.clone());
                self.changed = self.documents.keys().cloned().collect();
            }
            "textDocument/didClose" => _ = self.documents.remove(uri),
            _ => return,
        }
        self.changed.retain(|other| other != uri);
        self.changed.push(uri.into());
    }

    fn diagnostics(&self, uri: String) -> Notification {
        let found = self
            .documents
            .get(&uri)
            .map(|document| answers::diagnostics(document, &self.machine));
        let parameters = json!({ "uri": uri, "diagnostics": found.unwrap_or_default() });
        Notification::new("textDocument/publishDiagnostics".into(), parameters)
    }

    fn answer(&self, Request { id, method, params }: Request) -> Response {
        let document = self
            .documents
            .get(uri_in(&params))
            .filter(|document| !document.is_d);
        let at = |answer: fn(&Document, usize, &Machine) -> Option<Value>| {
            answer(
                document?,
                document?.offset(&params["position"])?,
                &self.machine,
            )
        };
        let result = match &*method {
            "textDocument/completion" => at(answers::completion),
            "textDocument/hover" => at(answers::hover),
            "textDocument/definition" => at(answers::definition),
            "textDocument/formatting" => document.and_then(answers::formatting),
            "shutdown" => None,
            _ => {
                return Response::new_err(
                    id,
                    ErrorCode::MethodNotFound as i32,
                    format!("sonde does not answer {method}"),
                );
            }
        };
        Response::new_ok(id, result)
    }
}
