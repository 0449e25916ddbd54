//! Methods, each known by the address of the runtime's record of it.

use std::rc::Rc;

use serde::Serialize;

use super::Runtime;
use super::names::{one_line, readable};
use super::values::Object;
use crate::dac::records::MethodData;
use crate::dac::{Sos, Word, out};
use crate::record::Plain;

pub struct Method {
    pub address: u64,
    /// With its class and its parameters.
    pub name: Rc<str>,
    pub data: MethodData,
}

impl Method {
    /// Where its newest code starts, if it has been compiled.
    pub fn code(&self) -> Option<u64> {
        (self.data.has_code != 0).then_some(self.data.code)
    }
}

#[derive(Serialize)]
pub struct Source {
    pub file: String,
    pub line: u32,
}

impl Runtime {
    pub fn method(&self, address: u64) -> Option<Rc<Method>> {
        self.methods.get(address, || {
            let rest = [out::<MethodData>(), Word(0), Word(0), Word(0)];
            // Frames and stubs give addresses that may be no method, on which the DAC can crash.
            let reply =
                (self.dac).survive(|dac| dac.call(Sos::MethodDescData, &[address, 0], &rest));
            Some(self.named(address, reply??.get(0)))
        })
    }

    fn named(&self, address: u64, data: MethodData) -> Rc<Method> {
        let defined = || self.metadata(&*self.module(data.module)?)?.name(data.token);
        let name = self.dac.name(Sos::MethodDescName, address).or_else(defined);
        let name = readable(&name.unwrap_or_else(|| format!("<method {address:x}>"))).into();
        Rc::new(Method {
            address,
            name,
            data,
        })
    }

    pub fn method_at(&self, code: u64) -> Option<Rc<Method>> {
        (self.methods_at).get(code, || {
            let address = self.dac.get(Sos::MethodDescPtrFromIp, &[code])?;
            // The DAC can name a dynamic method that it cannot describe.
            let undescribed = || self.named(address, Plain::decode(&[0; size_of::<MethodData>()]));
            Some(self.method(address).unwrap_or_else(undescribed))
        })
    }

    /// The line that the instruction at `code` belongs to.
    pub fn source(&self, method: &Method, code: u64) -> Option<Rc<Source>> {
        self.sources.get(code, || {
            let module = self.module(method.data.module)?;
            let symbols = self.symbols(&module)?;
            let (file, line) = symbols.line(method.data.token, self.dac.il_offset(code)?)?;
            let file = one_line(&file);
            Some(Rc::new(Source { file, line }))
        })
    }

    /// The method that a delegate calls.
    pub fn callee(&self, delegate: &Object) -> Option<Rc<Method>> {
        /// A method that may yet be compiled again is called through a stub, whose data is this
        /// far after its code and has the method in one of two words.
        const STUB_DATA: u64 = 16 << 10;
        let pointer = |name| self.number(delegate, name).filter(|&it| it > 0);
        let code = pointer("_methodPtrAux").or_else(|| pointer("_methodPtr"))? as u64;
        let behind_stub = |offset| self.method(self.dump.word(code + STUB_DATA + offset)?);
        (self.method_at(code)).or_else(|| [8, 0].into_iter().find_map(behind_stub))
    }
}
