//! Frames that are named when the stack is taken, since the runtime may free what names them.

use std::sync::Arc;

use foldhash::HashMap;

use crate::symbols::{Frame, Language};
use crate::trace::Location;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct SourceFrame {
    pub language: Language,
    pub function: Arc<str>,
    pub file: Option<Arc<str>>,
    /// 0 if it is not known.
    pub line: u32,
    /// It was inlined into the function of the next frame.
    pub inlined: bool,
}

impl SourceFrame {
    pub(crate) fn as_frame(&self) -> Frame<'_> {
        Frame {
            function: Some(&self.function),
            module: self.file.as_deref(),
            source: self.file.as_deref().map(|file| (file, self.line)),
            inlined: self.inlined,
            language: self.language,
            ..Frame::default()
        }
    }
}

/// Each distinct frame, once for all processes.
#[derive(Default)]
pub struct SourceFrames {
    frames: Vec<Arc<SourceFrame>>,
    numbers: HashMap<Arc<SourceFrame>, u32>,
    bytes: usize,
}

/// A process can forge names without end. Real programs have a few megabytes of them.
const MOST_BYTES: usize = 256 << 20;
const BYTES_PER_FRAME: usize = 128;

impl SourceFrames {
    pub fn intern(&mut self, mut frame: SourceFrame) -> Location {
        if self.bytes > MOST_BYTES && !self.numbers.contains_key(&frame) {
            (frame.function, frame.file, frame.line) = ("[too many names]".into(), None, 0);
        }
        let number = self.numbers.get(&frame).copied().unwrap_or_else(|| {
            let file = frame.file.as_deref().unwrap_or_default();
            self.bytes += BYTES_PER_FRAME + frame.function.len() + file.len();
            let (number, frame) = (self.frames.len() as u32, Arc::new(frame));
            self.frames.push(frame.clone());
            self.numbers.insert(frame, number);
            number
        });
        Location::of_source(number)
    }

    pub fn get(&self, number: u32) -> Option<Arc<SourceFrame>> {
        self.frames.get(number as usize).cloned()
    }
}
