//! A process's list of methods, taken early and kept in case the process is killed.
//!
//! A runtime sends that list when a session ends, so the trace of a process that was killed would
//! have stacks and no names for them.

use std::io::{self, Read};

use flate2::Compression;
use flate2::read::{DeflateDecoder, DeflateEncoder};

use crate::ipc::{RUNDOWN_PROVIDER, Runtime};
use crate::methods::Methods;
use crate::nettrace::{Appender, Reader};
use crate::{Error, Result};

/// Enough for half a million methods.
const MOST_BYTES: u64 = 256 << 20;

/// A whole session, compressed.
pub struct SpareRundown(Vec<u8>);

impl SpareRundown {
    pub fn take(runtime: &Runtime) -> Result<Self> {
        let session = Methods::rundown(runtime)?.take(MOST_BYTES);
        let mut bytes = Vec::new();
        let mut compressed = DeflateEncoder::new(session, Compression::fast());
        io::copy(&mut compressed, &mut bytes).map_err(Error::io("read the rundown"))?;
        Ok(Self(bytes))
    }

    pub fn append_to(&self, trace: &mut Appender) -> Result<()> {
        let mut reader = Reader::new(DeflateDecoder::new(&self.0[..]));
        while let Some(event) = reader.next_event()? {
            if event.ty.provider == RUNDOWN_PROVIDER {
                trace.add(&event);
            }
        }
        Ok(())
    }
}
