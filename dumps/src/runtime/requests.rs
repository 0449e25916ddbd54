//! The HTTP request that a thread of Kestrel serves. It names the endpoint even where the handler
//! was inlined, and so has no frame.

use super::Runtime;
use super::names::one_line;
use super::threads::Thread;
use super::values::{Object, Value};

/// A connection of HTTP/1, or a stream of a later version.
const EXCHANGE: &str = "Microsoft.AspNetCore.Server.Kestrel.Core.Internal.Http.HttpProtocol";
const MOST_AWAITERS: usize = 64;
const LONGEST: u32 = 200;

impl Runtime {
    /// As in `GET /orders/7`. The query is left out, since it may hold secrets.
    pub fn request_of(&self, thread: &Thread) -> Option<String> {
        let is_exchange = |it: &Object| self.inherits(&it.ty, EXCHANGE);
        let held = || (self.stack_roots(thread).iter()).filter_map(|it| self.object(it.object));
        // After an `await`, Kestrel's loop is not on the stack, but waits for what is.
        let running = held().filter(|it| self.number(it, "StateMachine.<>1__state") == Some(-1));
        let mut callers = (running.flat_map(|it| self.awaiting(it).take(MOST_AWAITERS)))
            .filter_map(|it| self.reference(&it, "StateMachine.this"));
        let exchange = (held().find(is_exchange)).or_else(|| callers.find(is_exchange))?;

        let text = |field| self.text(&self.reference(&exchange, field)?, LONGEST);
        let method = text("_methodText").or_else(|| match self.field(&exchange, "Method")? {
            Value::Enum(number, ty) => Some(self.enum_name(number, &ty)?.to_uppercase()),
            _ => None,
        });
        Some(one_line(&format!("{} {}", method?, text("Path")?)))
    }
}
