//! Fuzzing targets: traces, the events in them, heap files, and what a runtime's socket says.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::LazyLock;
use std::time::Duration;

use sonde_fuzz::{Target, TempDir, drain, keep, seeds};

use crate::counters::{Counters, Settings};
use crate::heap::events::HeapEvents;
use crate::heap::{Dominators, Paths, Snapshot};
use crate::ipc::{Payload, Port, RUNTIME_PROVIDER, Runtime};
use crate::methods::Methods;
use crate::nettrace::{Event, EventType, Ordered, Reader, specimens};
use crate::samples::{Samples, Wanted};

#[rustfmt::skip]
pub const TARGETS: &[Target] = &[
    Target { name: "nettrace", seeds: traces, run: trace, rounds: 100 },
    Target { name: "heap-events", seeds: || vec![heap_walk()], run: heap_events, rounds: 1000 },
    Target { name: "gcdump", seeds: gcdumps, run: gcdump, rounds: 1000 },
    Target { name: "dotnet-socket", seeds: replies, run: reply, rounds: 200 },
];

fn traces() -> Vec<Vec<u8>> {
    let written = |version| specimens::random_trace(version, &mut sonde_fuzz::Rng::with_seed(1)).0;
    let recorded = [
        "Microsoft-DotNETCore-SampleProfiler:0:5,Microsoft-Windows-DotNETRuntime:0x18:5",
        "System.Runtime:0:1:EventCounterIntervalSec=0.02",
    ];
    // A trace may be cut off anywhere.
    let recorded = recorded.map(|providers| seeds::nettrace(providers).into_iter().take(24 << 10));
    let written = [4, 5, 6].map(written).into_iter();
    written.chain(recorded.map(Vec::from_iter)).collect()
}

fn trace(input: &[u8]) -> bool {
    if let Ok(samples) = Samples::read(&mut Reader::new(input), Wanted::default()) {
        drain(samples.nodes.iter().map(|node| samples.frame(node)));
    }
    let settings = Settings {
        interval_seconds: 1.0,
        most_series: 10,
        most_histograms: 10,
    };
    let mut counters = Counters::new("System.Runtime".parse().unwrap(), settings, "a".into());
    let (mut events, mut methods) = (Ordered::new(Reader::new(input)), Methods::default());
    let mut count = 0;
    while let Ok(Some(event)) = events.next_event() {
        drain(event.values().map(|(_, value)| value.to_string()));
        counters.observe(&event, &mut Vec::new());
        methods.observe(&event);
        drain(event.stack.iter().map(|&at| methods.frame(at, event.time)));
        count += 1;
    }
    drain(methods.iter().map(|method| method.parameters()));
    count > 0
}

/// Events of a heap with two objects. Each is its id, its length and its payload.
fn heap_walk() -> Vec<u8> {
    let words = |words: &[u64]| Vec::from_iter(words.iter().flat_map(|it| it.to_le_bytes()));
    let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    let batch = |count, items| [vec![0, 0, 0, 0, count, 0, 0, 0, 0, 0], items].concat();
    let name = utf16("List`1[[A+B, m]]\0\0\0");
    let events = [
        (
            15,
            [vec![1, 0, 0, 0, 0, 0], words(&[7, 1]), vec![0; 9], name].concat(),
        ),
        (16, batch(1, [words(&[0x100]), vec![0; 13]].concat())),
        (17, batch(1, words(&[0x100, 0x120, 0]))),
        (18, batch(2, words(&[0x100, 32, 7, 1, 0x120, 24, 7, 0]))),
        (19, batch(1, [words(&[0x120]), vec![0; 4]].concat())),
        (
            38,
            [
                vec![1],
                vec![0; 13],
                words(&[0x108, 0x120, 7]),
                vec![0; 4],
                utf16("f\0"),
            ]
            .concat(),
        ),
        (2, Vec::new()),
    ];
    (events.map(|(id, payload)| [vec![id, payload.len() as u8], payload].concat())).concat()
}

fn snapshot(mut input: &[u8]) -> Option<Snapshot> {
    let mut heap = HeapEvents::default();
    while let [id, length, rest @ ..] = input
        && let Some((payload, rest)) = rest.split_at_checked((*length).into())
    {
        let ty = EventType {
            provider: RUNTIME_PROVIDER.into(),
            id: (*id).into(),
            ..EventType::default()
        };
        let event = Event {
            ty: &ty,
            time: 0,
            pid: 1,
            thread: 1,
            processor: 0,
            activity: [0; 16],
            related_activity: [0; 16],
            stack: &[],
            stack_id: 0,
            payload,
            pointer_size: 8,
        };
        heap.observe(&event).ok()?;
        input = rest;
    }
    heap.finish(&Reader::new(input)).ok()
}

fn analyse(snapshot: Snapshot) {
    let graph = &snapshot.graph;
    let (dominators, paths) = (Dominators::new(graph), Paths::new(graph));
    keep((dominators.by_type(graph), dominators.largest(graph, 3)));
    keep(snapshot.to_file());
    drain((paths.grouped(graph, |_| true).iter()).map(|group| paths.to(group.example)));
}

fn heap_events(input: &[u8]) -> bool {
    snapshot(input).map(analyse).is_some()
}

fn gcdumps() -> Vec<Vec<u8>> {
    vec![snapshot(&heap_walk()).unwrap().to_file().unwrap()]
}

fn gcdump(input: &[u8]) -> bool {
    Snapshot::read(input).map(analyse).is_ok()
}

fn replies() -> Vec<Vec<u8>> {
    let message = |id, payload: Payload| {
        crate::ipc::message::encode(crate::ipc::Command { set: 0xff, id }, &payload).unwrap()
    };
    let about = Payload::default().u64(7).u64(1).u64(2).string("app");
    let variables = message(0, Payload::default().u32(1).string("A=b"));
    vec![
        message(
            0,
            about
                .string("Linux")
                .string("x64")
                .string("app")
                .string("9.0"),
        ),
        message(0xff, Payload::default().u32(0x8013_1385).string("no")),
        [
            &message(0, Payload::default().u32(16))[..],
            &variables[20..],
        ]
        .concat(),
        [&b"ADVR_V1\0"[..], &[1; 26]].concat(),
    ]
}

/// As the answer to each request, and as the greeting on a diagnostic port.
fn reply(input: &[u8]) -> bool {
    static FOLDER: LazyLock<TempDir> = LazyLock::new(|| sonde_fuzz::tempdir().unwrap());
    let path = FOLDER.path().join("socket");
    let port = Port::listen(&path).unwrap();
    let _ = UnixStream::connect(&path).unwrap().write_all(input);
    let has_greeted = matches!(port.accept(Duration::ZERO), Ok(Some(_)));
    drop(port);

    let listener = UnixListener::bind(&path).unwrap();
    let runtime = Runtime::at(&path).unwrap();
    let is_understood = std::thread::scope(|scope| {
        scope.spawn(|| {
            // The first connection only found out who listens, and the last says nothing either.
            for mut stream in listener.incoming().flatten().skip(1) {
                if stream.read_exact(&mut [0; 20]).is_err() {
                    break;
                }
                let _ = stream.write_all(input);
            }
        });
        let answers =
            std::panic::catch_unwind(|| runtime.info().is_ok() | runtime.environment().is_ok());
        keep(UnixStream::connect(&path));
        answers.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    std::fs::remove_file(path).unwrap();
    has_greeted | is_understood
}

#[test]
fn targets_survive_damage() {
    sonde_fuzz::check(TARGETS);
}
