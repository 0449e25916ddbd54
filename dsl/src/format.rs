//! `printf` formats, parsed once at compile time.

/// Text and conversions, in order. Each conversion takes one argument.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub struct Format(pub Vec<Piece>);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Piece {
    Text(Vec<u8>),
    Conversion(Conversion),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Conversion {
    pub style: Style,
    pub flags: Flags,
    pub width: Option<u32>,
    pub precision: Option<u32>,
    /// The integer size that a length modifier names; `None` without one.
    pub bytes: Option<u8>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Flags {
    /// `-`
    pub left: bool,
    /// `0`
    pub zeros: bool,
    /// `+`
    pub plus: bool,
    /// A space.
    pub space: bool,
    /// `#`
    pub alternate: bool,
    /// `@`: in `printa`, the conversion takes a column and not a part of the key.
    pub column: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Signed,
    Unsigned,
    Octal,
    Hex,
    UpperHex,
    Pointer,
    Character,
    /// `%f`: a number with decimals.
    Fixed,
    /// `%s`: any value, as `print` shows it.
    Text,
    /// `%r`: printable bytes as they are, others as `\xNN`.
    Buffer,
    /// `%rx`: every byte as `\xNN`.
    EscapedBuffer,
    /// `%rh`: every byte as `NN`, with spaces between.
    HexBuffer,
    /// `%gr`: the kernel's allocation flags, by name.
    GfpFlags,
}

/// Longer spellings come first.
const STYLES: [(&str, Style); 14] = [
    ("rx", Style::EscapedBuffer),
    ("rh", Style::HexBuffer),
    ("gr", Style::GfpFlags),
    ("r", Style::Buffer),
    ("d", Style::Signed),
    ("i", Style::Signed),
    ("u", Style::Unsigned),
    ("o", Style::Octal),
    ("x", Style::Hex),
    ("X", Style::UpperHex),
    ("p", Style::Pointer),
    ("c", Style::Character),
    ("s", Style::Text),
    ("f", Style::Fixed),
];

const LENGTHS: [(&str, u8); 7] = [
    ("hh", 1),
    ("h", 2),
    ("ll", 8),
    ("l", 8),
    ("j", 8),
    ("z", 8),
    ("t", 8),
];

const WIDEST: u32 = 65_536;

impl Format {
    pub fn parse(mut rest: &[u8]) -> Result<Format, String> {
        let mut pieces = Vec::new();
        let mut text = Vec::new();
        while let Some(&byte) = rest.split_off_first() {
            if byte != b'%' {
                text.push(byte);
            } else if take(&mut rest, &[("%", ())]).is_some() {
                text.push(b'%');
            } else {
                if !text.is_empty() {
                    pieces.push(Piece::Text(std::mem::take(&mut text)));
                }
                pieces.push(Piece::Conversion(Conversion::parse(&mut rest)?));
            }
        }
        if !text.is_empty() {
            pieces.push(Piece::Text(text));
        }
        Ok(Format(pieces))
    }

    pub fn conversions(&self) -> impl Iterator<Item = &Conversion> {
        self.0.iter().filter_map(|piece| match piece {
            Piece::Conversion(conversion) => Some(conversion),
            Piece::Text(_) => None,
        })
    }
}

impl Conversion {
    /// With no flag, width or precision.
    pub const fn plain(style: Style) -> Self {
        let flags = Flags {
            left: false,
            zeros: false,
            plus: false,
            space: false,
            alternate: false,
            column: false,
        };
        Self {
            style,
            flags,
            width: None,
            precision: None,
            bytes: None,
        }
    }

    /// Parses what follows a `%`.
    fn parse(rest: &mut &[u8]) -> Result<Conversion, String> {
        let whole = *rest;
        let mut flags = Flags::default();
        while let Some(byte) = rest.first() {
            *match byte {
                b'-' => &mut flags.left,
                b'0' => &mut flags.zeros,
                b'+' => &mut flags.plus,
                b' ' => &mut flags.space,
                b'#' => &mut flags.alternate,
                b'@' => &mut flags.column,
                _ => break,
            } = true;
            *rest = &rest[1..];
        }
        let width = number(rest)?;
        flags.column |= take(rest, &[("@", ())]).is_some();
        let precision = match take(rest, &[(".", ())]) {
            Some(()) => Some(number(rest)?.unwrap_or(0)),
            None => None,
        };
        flags.column |= take(rest, &[("@", ())]).is_some();
        let bytes = take(rest, &LENGTHS);
        let style = take(rest, &STYLES).ok_or_else(|| {
            let seen = &whole[..(whole.len() - rest.len() + 1).min(whole.len())];
            format!("Unknown format string token: %{}", seen.escape_ascii())
        })?;
        Ok(Conversion {
            style,
            flags,
            width,
            precision,
            bytes,
        })
    }
}

/// Consumes the first of `spellings` that `rest` starts with.
fn take<T: Copy>(rest: &mut &[u8], spellings: &[(&str, T)]) -> Option<T> {
    spellings.iter().find_map(|(spelling, meaning)| {
        *rest = rest.strip_prefix(spelling.as_bytes())?;
        Some(*meaning)
    })
}

fn number(rest: &mut &[u8]) -> Result<Option<u32>, String> {
    let mut value = None;
    while let Some(digit) = rest.first().filter(|byte| byte.is_ascii_digit()) {
        let next = value.unwrap_or(0) * 10 + u32::from(digit - b'0');
        if next > WIDEST {
            return Err(format!("A field can be at most {WIDEST} characters wide"));
        }
        value = Some(next);
        *rest = &rest[1..];
    }
    Ok(value)
}
