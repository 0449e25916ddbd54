//! Attaches many kprobes or uprobes with one link, which is also detached in one step.

use std::ffi::CString;
use std::io::Result;
use std::os::fd::{BorrowedFd, OwnedFd};

use libbpf_rs::libbpf_sys as sys;

use super::calls::{self, LinkTo};
use super::event::Event;
use super::plan::gather;
use super::source::Source;
use crate::features::Feature;

pub fn takes_uprobes(process: Option<u32>) -> bool {
    match process {
        Some(_) => Feature::UprobeBatchesByProcess.is_present(),
        None => Feature::UprobeBatches.is_present(),
    }
}

/// The attach type for a program whose events can all go in batches.
pub fn attach_type(events: &[Event], process: Option<u32>) -> Option<u32> {
    let is_plain_kprobe = |event: &Event| matches!(&event.source, Source::Kprobe { symbol: Some(symbol), offset: 0, .. } if !symbol.contains(':'));
    match events[0].source {
        Source::Uprobe(_) => takes_uprobes(process).then_some(sys::BPF_TRACE_UPROBE_MULTI),
        _ => (events.len() > 1
            && events.iter().all(is_plain_kprobe)
            && Feature::KprobeBatches.is_present())
        .then_some(sys::BPF_TRACE_KPROBE_MULTI),
    }
}

/// Divides the indices of `events` into those that one link can take.
pub fn divide(events: &[Event]) -> Vec<Vec<usize>> {
    let keyed = events
        .iter()
        .enumerate()
        .map(|(index, event)| match &event.source {
            Source::Uprobe(site) => (Some((&site.path, site.on_return)), index),
            _ => (None, index),
        });
    gather(keyed).into_iter().map(|(_, batch)| batch).collect()
}

pub fn open(
    program: BorrowedFd<'_>,
    events: &[Event],
    batch: &[usize],
    process: Option<u32>,
) -> Result<OwnedFd> {
    let (mut kprobes, mut uprobes) = (Vec::new(), Vec::new());
    for &index in batch {
        match &events[index].source {
            Source::Uprobe(site) => {
                uprobes.push([site.file_offset, site.semaphore.unwrap_or(0), index as u64])
            }
            Source::Kprobe {
                symbol: Some(symbol),
                ..
            } => kprobes.push((CString::new(&**symbol)?, index as u64)),
            _ => {}
        }
    }
    match &events[batch[0]].source {
        Source::Uprobe(site) => {
            let (path, on_return) = (&calls::c_path(&site.path)?, site.on_return);
            calls::link(
                program,
                LinkTo::Uprobes {
                    path,
                    probes: &uprobes,
                    on_return,
                    process,
                },
            )
        }
        source => {
            let on_return = matches!(
                source,
                Source::Kprobe {
                    on_return: true,
                    ..
                }
            );
            calls::link(
                program,
                LinkTo::Kprobes {
                    probes: &kprobes,
                    on_return,
                },
            )
        }
    }
}
