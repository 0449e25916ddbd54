//! The client against sockets of our own that are not runtimes.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use sonde_dotnet::ipc::{Port, Provider, Runtime, SessionConfig};

fn reply(id: u8, payload: &[u8]) -> Vec<u8> {
    let size = (20 + payload.len() as u16).to_le_bytes();
    [b"DOTNET_IPC_V1\0", &size[..], &[0xff, id, 0, 0], payload].concat()
}

/// Gives what `ask` gave, and the id of each command that it sent.
fn answered_by<T>(replies: &[Vec<u8>], ask: impl FnOnce(Runtime) -> T) -> (T, Vec<u8>) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let listener = UnixListener::bind(&path).unwrap();
    let runtime = Runtime::at(path).unwrap();
    // That connection only found out who listens.
    listener.accept().unwrap();
    let answer = |reply: &Vec<u8>| {
        let (mut stream, mut request) = (listener.accept().unwrap().0, [0; 1024]);
        assert!(stream.read(&mut request).unwrap() >= 20);
        stream.write_all(reply).unwrap();
        request[17]
    };
    std::thread::scope(|scope| {
        let server = scope.spawn(|| replies.iter().map(answer).collect());
        (ask(runtime), server.join().unwrap())
    })
}

#[test]
fn falls_back_to_the_commands_of_older_runtimes() {
    let unknown = reply(0xff, &0x8013_1385u32.to_le_bytes());
    let config = SessionConfig {
        rundown: 8,
        ..SessionConfig::new(vec![Provider::new("P", 0, 0)])
    };
    let replies = [unknown.clone(), unknown, reply(0, &[1; 8])];
    let (started, commands) = answered_by(&replies, |runtime| runtime.start(&config).is_ok());
    assert_eq!((started, commands), (true, vec![5, 4, 3]));
}

#[test]
fn a_wrong_answer_or_none_is_an_error() {
    let error = |reply| answered_by(&[reply], |it| it.info().unwrap_err().to_string()).0;
    assert!(error(b"HTTP/1.1 400 Bad Request\r\n".into()).contains("not that of a .NET runtime"));
    assert!(error(reply(0, &[0xff; 40])).contains("not that of a .NET runtime"));
    assert!(error(reply(0, &[0; 40])[..30].into()).contains("closed the connection"));
    let impatient = |it: Runtime| it.with_timeout(Duration::from_millis(10)).info();
    let silence = answered_by(&[], impatient).0.unwrap_err();
    assert!(silence.to_string().contains("did not answer"));
}

#[test]
fn a_port_passes_over_callers_that_do_not_greet_it() {
    let port = Port::temporary().unwrap();
    let call = |bytes: &[u8]| {
        let mut stream = UnixStream::connect(port.path()).unwrap();
        stream.write_all(bytes).unwrap();
        stream
    };
    let greeting = [&b"ADVR_V1\0"[..], &[7; 16], &42u64.to_le_bytes(), &[0; 2]].concat();
    let _callers = [
        call(b"ADVR"),
        call(&[1; 40]),
        call(&greeting),
        call(&greeting),
    ];
    let runtime = port.accept(Duration::ZERO).unwrap().unwrap();
    assert_eq!((runtime.pid(), runtime.own_pid()), (std::process::id(), 42));
    assert!(port.accept(Duration::ZERO).unwrap().is_none());
}

#[test]
fn a_session_that_was_stopped_cannot_go_on_for_ever() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let listener = UnixListener::bind(&path).unwrap();
    let runtime = Runtime::at(path).unwrap();
    std::thread::spawn(move || {
        let mut session = listener.incoming().nth(1).unwrap().unwrap();
        session.write_all(&reply(0, &[1; 8])).unwrap();
        let endless = vec![0; 1 << 20];
        while session.write_all(&endless).is_ok() {}
    });
    let config = SessionConfig {
        buffer_mb: 1,
        ..SessionConfig::new(vec![Provider::new("P", 0, 0)])
    };
    let (mut session, mut buffer) = (runtime.start(&config).unwrap(), vec![0; 1 << 20]);
    session.read_exact(&mut buffer).unwrap();
    session.stopper().stop().unwrap();
    let error = std::iter::repeat_with(|| session.read(&mut buffer)).find_map(Result::err);
    assert!(error.unwrap().to_string().contains("goes on sending"));
}
