//! `printexception`.

use anyhow::{Context as _, Result};
use clap::Args;
use foldhash::HashSet;
use serde::Serialize;

use super::address;
use super::shown::Brief;
use super::stacks::FrameRow;
use crate::output::{Hex, Output, Subject, row};
use crate::runtime::Runtime;
use crate::runtime::names::one_line;
use crate::runtime::values::Object;
use crate::session::Context;

/// Show an exception with its stack and its causes
#[derive(Args)]
pub struct PrintException {
    /// [default: the current thread's last exception]
    #[arg(value_parser = address)]
    addresses: Vec<u64>,
    /// Also the exceptions that the thread was handling when it threw that one
    #[arg(long)]
    nested: bool,
    /// Files and lines are shown in any case
    #[arg(long, hide = true)]
    lines: bool,
}

#[derive(Serialize)]
pub struct ExceptionRow {
    #[serde(flatten)]
    pub object: Brief,
    /// The exception that has this one as its cause.
    inner_of: Option<Hex>,
    pub message: Option<String>,
    hresult: u32,
    pub frames: Vec<FrameRow>,
    #[serde(skip_serializing_if = "Option::is_none")]
    remote_stack: Option<String>,
}

row!(
    ExceptionRow,
    |it, f| {
        if let Some(outer) = it.inner_of {
            writeln!(f, "\nInner exception of {outer}:")?;
        }
        writeln!(
            f,
            "Exception object: {}\nException type:   {}",
            it.object.address, it.object.ty
        )?;
        writeln!(
            f,
            "Message:          {}",
            one_line(it.message.as_deref().unwrap_or("<none>"))
        )?;
        writeln!(
            f,
            "HResult:          {:08x}\nStackTrace (generated):",
            it.hresult
        )?;
        it.frames
            .iter()
            .try_for_each(|frame| f.write_str("    ").and_then(|()| frame.fmt(f)))?;
        let mut earlier = it.remote_stack.iter().flat_map(|text| text.lines());
        earlier.try_for_each(|line| writeln!(f, "    before that: {}", line.trim()))
    },
    it.object.subject()
);

impl ExceptionRow {
    /// The exception, then its causes. Empty if the object is not an exception.
    pub fn chain(runtime: &Runtime, first: Object) -> Vec<Self> {
        let (mut rows, mut seen) = (Vec::new(), HashSet::default());
        let mut pending = vec![(first, None)];
        while let Some((object, inner_of)) = pending.pop() {
            let Some(exception) = runtime
                .exception(&object)
                .filter(|_| seen.insert(object.address))
            else {
                continue;
            };
            let address = Some(Hex(object.address));
            pending.extend(exception.inner.into_iter().rev().map(|it| (it, address)));
            let frames = exception
                .frames
                .into_iter()
                .map(|(code, stack, method)| FrameRow {
                    sp: Hex(stack),
                    ip: Hex(code),
                    source: method
                        .as_ref()
                        .and_then(|it| runtime.source(it, code.checked_sub(1)?)),
                    method: method.map(|it| it.name.clone()),
                    transition: None,
                    objects: Vec::new(),
                });
            rows.push(Self {
                object: Brief::new(runtime, &object),
                inner_of,
                message: exception.message,
                hresult: exception.hresult,
                frames: frames.collect(),
                remote_stack: exception.remote_stack,
            });
        }
        rows
    }
}

impl PrintException {
    pub fn run(self, context: &Context, output: &mut Output) -> Result<()> {
        let runtime = context.runtime()?;
        let has_object = |it: &Subject| it.object.is_some();
        let mut exceptions = Vec::new();
        if self.addresses.is_empty() && !context.input.iter().flatten().any(has_object) {
            for thread in context.threads(&[])? {
                exceptions.extend(runtime.thrown(thread));
                if self.nested {
                    exceptions.extend(runtime.nested_exceptions(thread));
                }
            }
            if exceptions.is_empty() {
                output.note("There is no current managed exception on this thread")?;
            }
        } else {
            exceptions = context
                .objects(&self.addresses)?
                .map(|it| Ok(it?.1))
                .collect::<Result<_>>()?;
        }
        output.list("exceptions", "")?;
        for (place, object) in exceptions.into_iter().enumerate() {
            let title = Brief::new(runtime, &object).title();
            let chain = ExceptionRow::chain(runtime, object);
            chain
                .first()
                .with_context(|| format!("{title} is not an exception"))?;
            if place > 0 {
                output.note("")?;
            }
            chain.iter().try_for_each(|row| output.row(row))?;
        }
        Ok(())
    }
}
