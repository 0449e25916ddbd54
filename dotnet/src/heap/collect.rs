//! Takes a snapshot of a running process.
//!
//! A session that asks for the `GCHeapCollect` keyword starts a collection that walks the heap. But
//! it begins to stream only afterwards, so the process would have to buffer a description of its
//! whole heap, which can get it killed. So one session listens, and a second only triggers.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use sonde_procfs::{Status, headroom};

use super::events::HeapEvents;
use super::{HeapError, Snapshot};
use crate::ipc::{Provider, RUNTIME_PROVIDER, Runtime, SessionConfig};
use crate::nettrace::Reader;

const GC: u64 = 0x1;
const LOADER: u64 = 0x8;
const TYPE: u64 = 0x8_0000;
const HEAP_DUMP: u64 = 0x10_0000;
const HEAP_COLLECT: u64 = 0x80_0000;
const TYPE_NAMES: u64 = 0x100_0000;
const VERBOSE: u8 = 5;

/// The process fills this only as far as we lag behind it.
const BUFFER_MB: u32 = 1024;
const LONGEST_WALK: Duration = Duration::from_secs(24 * 3600);
/// Bytes of events. A process that has just ended has no memory.
const LEAST_LIMIT: u64 = 256 << 20;
const PAUSE: Duration = Duration::from_millis(100);

/// Told how many objects have arrived, now and then.
pub type Progress<'a> = &'a mut dyn FnMut(usize);

/// Gives up once the process has sent no more of its heap for `patience`.
pub fn collect(
    runtime: &Runtime,
    patience: Duration,
    progress: Progress<'_>,
) -> Result<Snapshot, HeapError> {
    let config = |keywords, buffer_mb, rundown| SessionConfig {
        buffer_mb,
        rundown,
        stacks: false,
        ..SessionConfig::new(vec![Provider::new(RUNTIME_PROVIDER, keywords, VERBOSE)])
    };
    // Better to lose events, and so fail, than to get the process killed.
    let room_mb = || headroom(runtime.pid()).map_or(u64::MAX, |bytes| bytes >> 20);
    let room = room_mb();
    let buffer_mb = (room / 2).clamp(1, BUFFER_MB.into()) as u32;
    let session = runtime.start(&config(
        GC | TYPE | HEAP_DUMP | TYPE_NAMES,
        buffer_mb,
        LOADER,
    ))?;
    session.set_read_timeout(PAUSE)?;
    let mut stopper = Some(session.stopper());
    let mut reader = Reader::new(session);

    // With some events to write, it finds out and ends if we are killed.
    let (trigger, other) = (
        config(HEAP_COLLECT | GC, 1, 0),
        runtime.clone().with_timeout(LONGEST_WALK),
    );
    let (done, triggered) = mpsc::channel();
    std::thread::spawn(move || {
        // It must end first: while it lasts, the end of any other session triggers again.
        let ended = other
            .start(&trigger)
            .map_err(HeapError::from)
            .and_then(|mut session| {
                session.stopper().stop()?;
                Ok(std::io::copy(&mut session, &mut std::io::sink()).map(drop)?)
            });
        let _ = done.send(ended);
    });

    let mut events = HeapEvents::default();
    let (mut arrived, mut active_at, mut told_at) = (0, Instant::now(), Instant::now());
    let (mut received, mut most) = (0, 0);
    loop {
        if received > most {
            most = most_event_bytes(runtime.pid());
            if received > most {
                let cause = "the process lists more objects than its memory could hold";
                return Err(HeapError::Incomplete(cause.into()));
            }
        }
        match reader.next_event() {
            Ok(Some(event)) => {
                events.observe(&event)?;
                received += event.payload.len() as u64;
            }
            Ok(None) => break,
            Err(error) if error.would_block() => {}
            Err(error) => return Err(error.into()),
        }
        if let Ok(ended) = triggered.try_recv() {
            ended?;
            stopper.take().map(|stopper| stopper.stop()).transpose()?;
        }
        if events.objects() != arrived {
            (arrived, active_at) = (events.objects(), Instant::now());
            if told_at.elapsed() > PAUSE {
                // We may count against the same limit.
                if room_mb() < room / 4 {
                    return Err(HeapError::NoRoom(room));
                }
                progress(arrived);
                told_at = active_at;
            }
        } else if active_at.elapsed() > patience {
            let seconds = patience.as_secs();
            let cause = format!("the process sent nothing of its heap for {seconds} s");
            return Err(HeapError::Incomplete(cause));
        }
    }
    if reader.lost() > 0 && buffer_mb < BUFFER_MB {
        return Err(HeapError::NoRoom(room));
    }
    events.finish(&reader)
}

/// An object's events take little more room than the object. A process that we cannot see has no
/// limit.
fn most_event_bytes(pid: u32) -> u64 {
    Status::read(pid).map_or(u64::MAX, |status| {
        let sizes = ["VmRSS", "VmSwap"].map(|key| status.numbers(key).next().unwrap_or(0));
        (16 * 1024 * sizes.into_iter().map(u64::from).sum::<u64>()).max(LEAST_LIMIT)
    })
}
