//! Exceptions, and the stacks that they recorded as they were thrown.

use std::rc::Rc;

use super::Runtime;
use super::methods::Method;
use super::threads::Thread;
use super::values::{Object, Value};
use crate::dac::Sos;
use crate::dac::records::ExceptionData;
use crate::record::decode_all;

pub struct Exception {
    pub message: Option<String>,
    pub hresult: u32,
    pub inner: Vec<Object>,
    /// The instruction pointer, the stack pointer and the method of each frame, innermost first.
    pub frames: Vec<(u64, u64, Option<Rc<Method>>)>,
    /// The stack from before it was thrown again elsewhere.
    pub remote_stack: Option<String>,
}

impl Runtime {
    pub fn exception(&self, object: &Object) -> Option<Exception> {
        let is_one = self.inherits(&object.ty, "System.Exception");
        let data: ExceptionData =
            is_one.then(|| self.dac.get(Sos::ObjectExceptionData, &[object.address]))??;
        let text = |address| self.text(&self.object(address)?, 1 << 16);
        let inner = match self.reference(object, "_innerExceptions") {
            Some(all) => self.elements(&all).filter_map(Value::object).collect(),
            None => Vec::from_iter(self.object(data.inner)),
        };
        let frame = |[code, stack, method, _]: [u64; 4]| (code, stack, self.method(method));
        Some(Exception {
            message: text(data.message),
            hresult: data.hresult,
            inner,
            frames: decode_all(&self.recorded_frames(data.trace).unwrap_or_default())
                .map(frame)
                .collect(),
            remote_stack: text(data.remote_trace_text),
        })
    }

    fn recorded_frames(&self, address: u64) -> Option<Vec<u8>> {
        let mut array = self.object(address)?;
        // With unloadable code in it, the record is the first of the objects that it keeps alive.
        if array.ty.data.component_size != 1 {
            array = self.element(&array, 0)?.object()?;
        }
        let size = u64::from(self.dump.get::<u32>(array.address + 16)?) * 32;
        self.dump
            .bytes(array.address + 32, size.min(array.length.into()))
    }

    /// The exceptions whose handlers were running when the current one was thrown.
    pub fn nested_exceptions(&self, thread: &Thread) -> Vec<Object> {
        let link = |address: u64| {
            (address != 0).then(|| self.dac.pair(Sos::NestedExceptionData, &[address]))?
        };
        let links =
            std::iter::successors(link(thread.data.first_nested_exception), |it| link(it[1]));
        links
            .take(1000)
            .filter_map(|[object, _]| self.object(object))
            .collect()
    }
}
