//! An answer that is made at its source's pace and read at its client's.
//!
//! What the client has yet to take waits in a file. So a slow client holds up no writer and fills
//! no memory, and one that falls too far behind loses its answer.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use axum::body::{Body, Bytes, HttpBody};
use hyper::body::{Frame, SizeHint};

/// The most that is written without the client once catching up.
const LONGEST_LAG: u64 = 1 << 30;
const CHUNK: u64 = 64 << 10;

#[derive(Clone)]
pub struct Download(Arc<Mutex<Spool>>);

struct Spool {
    file: File,
    read: u64,
    written: u64,
    /// Whether the answer is whole, once no more of it will come.
    ending: Option<bool>,
    reader: Option<Waker>,
}

impl Download {
    /// `spool` is an empty file that nothing else uses.
    pub fn through(spool: File) -> Self {
        Self(Arc::new(Mutex::new(Spool {
            file: spool,
            read: 0,
            written: 0,
            ending: None,
            reader: None,
        })))
    }

    fn spool(&self) -> MutexGuard<'_, Spool> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes `file` the answer, with no copy.
    pub fn send_file(&self, file: File) -> io::Result<()> {
        let mut spool = self.spool();
        (spool.read, spool.written) = (0, file.metadata()?.len());
        spool.file = file;
        Ok(())
    }

    /// Unless it `is_whole`, the connection is broken off, so that the client can tell.
    pub fn end(&self, is_whole: bool) {
        let mut spool = self.spool();
        spool.ending = Some(is_whole);
        spool.reader.take().into_iter().for_each(Waker::wake);
    }

    /// `guard` is dropped once the client has all of it, or has gone.
    pub fn body(self, guard: impl Send + Unpin + 'static) -> Body {
        Body::new(Follower {
            download: self,
            _guard: guard,
        })
    }
}

impl Write for Download {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut spool = self.spool();
        if spool.read == spool.written {
            (spool.read, spool.written) = (0, 0);
        } else if spool.written > LONGEST_LAG {
            return Err(io::Error::other("the client has lagged behind for 1 GiB"));
        }
        spool.file.write_all_at(bytes, spool.written)?;
        spool.written += bytes.len() as u64;
        spool.reader.take().into_iter().for_each(Waker::wake);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Follower<G> {
    download: Download,
    _guard: G,
}

impl<G> HttpBody for Follower<G> {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let mut spool = self.download.spool();
        Poll::Ready(match (spool.written - spool.read, spool.ending) {
            (0, None) => {
                spool.reader = Some(context.waker().clone());
                return Poll::Pending;
            }
            (0, Some(true)) => None,
            (0, Some(false)) => Some(Err(ErrorKind::UnexpectedEof.into())),
            (waiting, _) => {
                let mut bytes = vec![0; waiting.min(CHUNK) as usize];
                let outcome = spool.file.read_exact_at(&mut bytes, spool.read);
                spool.read += bytes.len() as u64;
                Some(outcome.map(|()| Frame::data(bytes.into())))
            }
        })
    }

    fn size_hint(&self) -> SizeHint {
        let spool = self.download.spool();
        match spool.ending {
            Some(true) => SizeHint::with_exact(spool.written - spool.read),
            _ => SizeHint::default(),
        }
    }
}
