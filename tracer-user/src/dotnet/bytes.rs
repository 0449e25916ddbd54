//! Where a stream's bytes come from.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};

use sonde_dotnet::ipc::Session;

const MOST_AHEAD: usize = 4 << 20;

pub enum Bytes {
    /// With what has been read ahead.
    Live(Session, VecDeque<u8>),
    Recorded(File),
    Closed,
}

impl Bytes {
    /// Sorted events go to the probes in long runs. A socket holds far less than a runtime can send
    /// meanwhile, so the two would otherwise take turns, and the runtime's buffer would overflow.
    pub fn read_ahead(&mut self) {
        if let Self::Live(session, ahead) = self {
            let room = (MOST_AHEAD - ahead.len()) as u64;
            // It ends when the socket is empty. The next read finds the end of the stream again.
            let _ = io::copy(&mut session.take(room), ahead);
        }
    }
}

impl Read for Bytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Live(session, ahead) if ahead.is_empty() => session.read(buffer),
            Self::Live(_, ahead) => ahead.read(buffer),
            Self::Recorded(file) => file.read(buffer),
            Self::Closed => Ok(0),
        }
    }
}
