//! Each thread's managed stack, in dotnet-monitor's forms.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use sonde_dotnet::ipc::Runtime;
use sonde_report::profile::{self, About, Kind, Profile};

use crate::dotnet::stack::{Sample, Stacks};

const FIRST_TRY: Duration = Duration::from_millis(10);

#[derive(Debug, Clone, Copy)]
pub enum Format {
    Json,
    PlainText,
    Speedscope,
}

impl Format {
    pub const ALL: [(&str, Self); 3] = [
        ("PlainText", Self::PlainText),
        ("Json", Self::Json),
        ("Speedscope", Self::Speedscope),
    ];

    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Json => ("application/json", "stacks.json"),
            Self::PlainText => ("text/plain", "stacks.txt"),
            Self::Speedscope => ("application/speedscope+json", "speedscope.json"),
        }
    }
}

pub fn collect(runtime: &Runtime, format: Format) -> Result<Vec<u8>> {
    let stacks = Stacks::take(runtime, FIRST_TRY)?;
    let name = |id| stacks.tasks.get(id).map_or("", |task| &*task.name);
    Ok(match format {
        Format::PlainText => stacks.text()?.into(),
        Format::Json => {
            let threads = stacks.threads.iter().map(|(id, sample)| {
                json!({ "threadId": id, "threadName": name(id), "frames": frames(&stacks, sample) })
            });
            json!({ "stacks": Value::from_iter(threads) })
                .to_string()
                .into()
        }
        Format::Speedscope => {
            let (mut profile, mut bytes) = (Profile::new(About::default()), Vec::new());
            for (id, sample) in &stacks.threads {
                let title = format!("Thread ({id:#X}) {}", name(id));
                let root = profile.frame(title.trim_end(), Kind::Label, "");
                let frames = sample.stack.iter().rev().map(|&address| {
                    let frame = stacks.methods.frame(address, sample.time);
                    profile.frame(frame.as_deref().unwrap_or("?"), Kind::Jit, "")
                });
                let frames = Vec::from_iter([root].into_iter().chain(frames));
                let stack = profile.stack(frames);
                let thread = profile.thread(runtime.id(), *id as u32, name(id));
                profile.add(thread, stack, 1, None);
            }
            profile::Format::Speedscope.write(&profile, &mut bytes)?;
            bytes
        }
    })
}

/// The runtime's events tell neither a module's version id nor a method's attributes.
fn frames(stacks: &Stacks, sample: &Sample) -> Value {
    Value::from_iter(sample.stack.iter().map(|&address| {
        let method = stacks.methods.find_at(address, sample.time);
        let module = method.and_then(|it| stacks.methods.module(it.module_id));
        json!({
            "methodName": method.map_or("UnknownFunction", |it| &it.name),
            "methodToken": method.map_or(0, |it| it.token),
            "typeName": method.map_or("UnknownClass", |it| &it.class),
            "moduleName": module.and_then(|it| it.path.rsplit('/').next()).unwrap_or("UnknownModule"),
            "moduleVersionId": "00000000-0000-0000-0000-000000000000",
            "hidden": false,
        })
    }))
}
