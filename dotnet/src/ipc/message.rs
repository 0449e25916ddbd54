//! Requests and replies.

use std::os::unix::net::UnixStream;

use super::socket::{self, Deadline};
use crate::nettrace::{Cursor, Text};
use crate::{Error, Result};

const MAGIC: &[u8; 14] = b"DOTNET_IPC_V1\0";
const HEADER_BYTES: usize = 20;
const SUCCESS: [u8; 2] = [0xff, 0];
const FAILURE: [u8; 2] = [0xff, 0xff];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Command {
    pub set: u8,
    pub id: u8,
}

#[derive(Debug, Clone, Default)]
pub struct Payload(Vec<u8>);

impl Payload {
    fn with(mut self, bytes: &[u8]) -> Self {
        self.0.extend(bytes);
        self
    }

    pub fn u32(self, value: u32) -> Self {
        self.with(&value.to_le_bytes())
    }

    pub fn u64(self, value: u64) -> Self {
        self.with(&value.to_le_bytes())
    }

    pub fn bool(self, value: bool) -> Self {
        self.with(&[value.into()])
    }

    pub fn string(self, text: &str) -> Self {
        if text.is_empty() {
            return self.u32(0);
        }
        let units = text.encode_utf16().chain([0]);
        let bytes: Vec<u8> = units.flat_map(u16::to_le_bytes).collect();
        self.u32(bytes.len() as u32 / 2).with(&bytes)
    }
}

#[derive(Debug)]
pub struct Reply {
    pub payload: Vec<u8>,
    /// Some commands go on to send more.
    pub stream: UnixStream,
}

/// A string in a reply.
pub fn read_string(from: &mut Cursor<'_>) -> Option<String> {
    let length = from.u32()? as usize;
    let units = from.take(2 * length)?.as_chunks().0;
    Some(Text::Utf16(units.strip_suffix(&[[0; 2]]).unwrap_or(units)).into())
}

pub(crate) fn encode(command: Command, payload: &Payload) -> Result<Vec<u8>> {
    let size = u16::try_from(HEADER_BYTES + payload.0.len()).map_err(|_| {
        Error::Protocol("the request is larger than the 64 KiB that a runtime takes".into())
    })?;
    let ids = [command.set, command.id, 0, 0];
    Ok([&MAGIC[..], &size.to_le_bytes(), &ids, &payload.0].concat())
}

pub(super) fn receive(stream: UnixStream, deadline: Deadline) -> Result<Reply> {
    let mut header = [0; HEADER_BYTES];
    socket::read_exact(&stream, &mut header, deadline)?;
    let [magic @ .., low, high, set, id, _, _] = header;
    let size = usize::from(u16::from_le_bytes([low, high])).checked_sub(HEADER_BYTES);
    let mut payload = vec![0; size.filter(|_| magic == *MAGIC).ok_or_else(broken)?];
    socket::read_exact(&stream, &mut payload, deadline)?;
    let mut from = Cursor::new(&payload);
    match [set, id] {
        SUCCESS => Ok(Reply { payload, stream }),
        FAILURE => {
            let code = from.u32().ok_or_else(broken)?;
            Err(
                match read_string(&mut from).filter(|text| !text.is_empty()) {
                    Some(message) => Error::Refused { code, message },
                    None => Error::refused(code),
                },
            )
        }
        _ => Err(broken()),
    }
}

pub(super) fn broken() -> Error {
    Error::Protocol("the socket's answer is not that of a .NET runtime".into())
}
