use std::io;
use std::time::Duration;

pub type Result<T, E = Error> = std::result::Result<T, E>;

const UNKNOWN_COMMAND: u32 = 0x8013_1385;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}: {}", reason(error))]
    Io { action: String, error: io::Error },
    /// A source that does not block has nothing more for now.
    #[error("the runtime did not finish sending in time")]
    WouldBlock,
    #[error("there is no process {0}")]
    NoProcess(u32),
    #[error(
        "process {0} has no .NET diagnostics socket: it is not a .NET program, or it runs with \
         DOTNET_EnableDiagnostics=0, or it could not write to its temporary directory"
    )]
    NoRuntime(u32),
    #[error("the runtime did not answer in {} s: is it stopped, or busy with another tool?", .0.as_secs_f32())]
    Timeout(Duration),
    /// `code` is an HRESULT.
    #[error("the runtime refused: {message} ({code:#010x})")]
    Refused { code: u32, message: String },
    #[error("{0}")]
    Protocol(String),
    /// The bytes are not nettrace, or are past a limit.
    #[error("byte {offset}: {message}")]
    Format { offset: u64, message: String },
}

impl Error {
    /// For `map_err`. `action` follows the word "cannot".
    pub fn io<E: Into<io::Error>>(action: impl Into<String>) -> impl FnOnce(E) -> Self {
        |error| Self::Io {
            action: action.into(),
            error: error.into(),
        }
    }

    pub fn refused(code: u32) -> Self {
        let message = match code {
            0x8013_1384 => "it could not decode the request",
            UNKNOWN_COMMAND => "it does not know the command",
            0x8013_1386 => "it does not know this version of the protocol",
            0x8013_1515 => "the request is not supported",
            0x8013_135b | 0x8013_1371 => "it has not finished starting",
            0x8007_0057 => "an argument is not valid",
            _ => "the request failed",
        };
        let message = message.into();
        Self::Refused { code, message }
    }

    pub fn would_block(&self) -> bool {
        matches!(self, Self::WouldBlock)
    }

    pub fn is_unknown_command(&self) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == UNKNOWN_COMMAND)
    }
}

/// In the C library's words, without Rust's "(os error 2)".
fn reason(error: &io::Error) -> String {
    let mut text = error.to_string();
    text.truncate(text.find(" (os error").unwrap_or(text.len()));
    text
}
