//! Flame graphs as SVG. inferno draws them; the reader also takes those of `flamegraph.pl`.

use std::io::{self, Write};

use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap};
use inferno::flamegraph::{Options, TextTruncateDirection, from_lines};
use quick_xml::events::{BytesStart, Event};

use super::folded::{label, split_last_word};
use super::{ReadError, check_limits};
use crate::profile::frame::{BLOCKED_SHADES, shade};
use crate::profile::tree::Path;
use crate::profile::{Frame, Kind, Profile, StackId, ThreadId, Unit, printable};

/// A frame with less than this share of the whole is left out; its caller keeps its weight.
const NARROWEST: u64 = 20_000;

/// inferno would take a number that ends a name for a count, were it after an ordinary space.
const KEPT_SPACE: &str = "\u{a0}";

const EMPTY: &str = r#"<?xml version="1.0" standalone="no"?>
<svg xmlns="http://www.w3.org/2000/svg" width="100%" height="60"><text id="empty" x="50%" y="34" text-anchor="middle" font-family="monospace">No stacks were recorded</text></svg>
"#;

pub(super) fn write(profile: &Profile, out: &mut impl Write) -> io::Result<()> {
    if profile.total() == 0 {
        return out.write_all(EMPTY.as_bytes());
    }
    let mut palette = PaletteMap::default();
    palette.insert("", Color::from(Kind::Label.shades()[0]));
    let lines = lines(profile, &mut palette);

    let about = &profile.about;
    let mut options = Options::default();
    if !about.title.is_empty() {
        options.title = printable(&about.title).into();
    }
    if about.differential {
        options.subtitle = Some("Widths are after the change; red grew and blue shrank".into());
    }
    options.count_name = about.unit.name().into();
    options.palette_map = Some(&mut palette);
    options.bgcolors = Some(BackgroundColor::Flat(Color::new(250, 250, 248)));
    options.text_truncate_direction = TextTruncateDirection::Right;
    options.min_width = 0.0;
    // This mode leaves the lines unsorted, and draws them last to first.
    options.flame_chart = true;
    from_lines(&mut options, lines.iter().rev().map(String::as_str), out)
}

/// The folded lines of the frames that are wide enough to see. Fills in their colours.
fn lines(profile: &Profile, palette: &mut PaletteMap) -> Vec<String> {
    let totals = profile.totals(|sample| sample.weight);
    let baselines = profile.totals(|sample| sample.baseline);
    let running = profile.totals(|s| {
        if profile.is_blocked(s.stack) {
            0
        } else {
            s.weight
        }
    });
    let mut visits = profile.walk();
    visits.retain(|visit| totals[visit.stack.index()] >= totals[0].div_ceil(NARROWEST));

    let (mut own, mut own_baselines) = (totals.clone(), baselines.clone());
    for visit in &visits {
        let index = visit.stack.index();
        let caller = profile.nodes[index].caller.index();
        own[caller] = own[caller].saturating_sub(totals[index]);
        own_baselines[caller] = own_baselines[caller].saturating_sub(baselines[index]);
    }

    let mut lines = Vec::new();
    let mut push = |stack: &str, index: usize| match (own_baselines[index], own[index]) {
        (0, 0) => {}
        (before, after) if profile.about.differential => {
            lines.push(format!("{stack} {before} {after}"));
        }
        (_, weight) => lines.push(format!("{stack} {weight}")),
    };
    let mut path = Path::default();
    for visit in visits {
        let index = visit.stack.index();
        let is_mostly_blocked = running[index] < totals[index] - running[index];
        let label = coloured_label(profile.leaf(visit.stack), is_mostly_blocked, palette);
        push(path.enter(visit.depth, &label), index);
    }
    push("[narrow stacks]", 0);
    lines
}

fn coloured_label(frame: &Frame, is_blocked: bool, palette: &mut PaletteMap) -> String {
    let mut text = label(&frame.name);
    let (rest, last) = split_last_word(&text);
    if !rest.is_empty() && last.parse::<f64>().is_ok() {
        text = format!("{rest}{KEPT_SPACE}{last}");
    }
    // Colours go by name, and inferno hides these suffixes, so one name can have several.
    let (suffix, shades) = match frame.kind {
        Kind::Waker => (Kind::Inlined.suffix(), Kind::Waker.shades()),
        kind if !is_blocked || kind == Kind::Label => (kind.suffix(), kind.shades()),
        _ => (Kind::Waker.suffix(), BLOCKED_SHADES),
    };
    let colour = Color::from(shade(shades, &text));
    text += suffix;
    palette.insert(&text, colour);
    text
}

/// One frame's rectangle.
struct Shape {
    name: String,
    weight: u64,
    unit: String,
    /// In any unit that grows to the right.
    left: f64,
    top: f64,
    fill: String,
    byte: usize,
}

impl Shape {
    /// From the title `name (1,234 samples, 5.6%)` and the rectangle after it.
    fn parse(title: &str, rectangle: &BytesStart, byte: usize) -> Option<Self> {
        let attribute = |name: &str| {
            let value = rectangle.try_get_attribute(name).ok()??.value;
            Some(String::from_utf8_lossy(&value).into_owned())
        };
        let number = |name| attribute(name)?.trim_end_matches('%').parse::<f64>().ok();
        let (name, figures) = title.rsplit_once(" (")?;
        let (weight, rest) = figures.split_once(' ')?;
        Some(Self {
            name: name.into(),
            weight: weight.replace(',', "").parse().ok()?,
            unit: rest.split_once(',')?.0.into(),
            left: number("fg:x").or_else(|| number("x"))?,
            top: number("y")?,
            fill: attribute("fill").unwrap_or_default(),
            byte,
        })
    }

    fn has_shades(&self, shades: [[u8; 3]; 2]) -> bool {
        let [r, g, b] = shade(shades, &self.name);
        self.fill == format!("rgb({r},{g},{b})")
    }
}

/// The graph's title and its frames.
fn shapes(bytes: &[u8]) -> Result<(String, Vec<Shape>), ReadError> {
    let mut reader = quick_xml::Reader::from_reader(bytes);
    let (mut heading, mut title, mut shapes) = (String::new(), None, Vec::new());
    let mut open_elements = 0;
    loop {
        let byte = reader.buffer_position() as usize;
        let error = |message: String| ReadError::in_text(bytes, byte, message);
        let event = reader.read_event().map_err(|e| error(e.to_string()))?;
        let mut text_of = |element: &BytesStart| {
            let raw = reader.read_text(element.name());
            let raw = raw.map_err(|e| error(e.to_string()))?;
            let raw = String::from_utf8_lossy(&raw);
            let text = quick_xml::escape::unescape(&raw).map_err(|e| error(e.to_string()))?;
            Ok(text.into_owned())
        };
        let has_id = |element: &BytesStart, id: &[u8]| matches!(element.try_get_attribute("id"), Ok(Some(found)) if *found.value == *id);
        match &event {
            Event::Start(element) if element.name().0 == b"title" => {
                title = Some(text_of(element)?)
            }
            Event::Start(element) if has_id(element, b"title") => heading = text_of(element)?,
            Event::Start(element) | Event::Empty(element) => {
                open_elements += i32::from(matches!(event, Event::Start(_)));
                if let Some(title) = title.take_if(|_| element.name().0 == b"rect") {
                    let shape = Shape::parse(&title, element, byte);
                    let expected = "expected a frame's rectangle, titled 'name (12 samples, 3%)'";
                    shapes.push(shape.ok_or_else(|| error(expected.into()))?);
                }
            }
            Event::End(_) => open_elements -= 1,
            Event::Eof if open_elements > 0 => return Err(error("the file is cut off".into())),
            Event::Eof => return Ok((heading, shapes)),
            _ => {}
        }
    }
}

pub(super) fn read(bytes: &[u8]) -> Result<Profile, ReadError> {
    let (title, mut shapes) = shapes(bytes)?;
    let mut profile = Profile::default();
    profile.about.title = title;
    let roots = shapes.iter().filter(|shape| shape.name == "all");
    let top_of = |a: &&Shape, b: &&Shape| a.top.total_cmp(&b.top);
    let ends = [shapes.iter().max_by(top_of), shapes.iter().min_by(top_of)];
    let is_an_end = |root: &&Shape| ends.iter().flatten().any(|end| end.top == root.top);
    let Some(root) = roots.filter(is_an_end).max_by_key(|root| root.weight) else {
        return match memchr::memmem::find(bytes, br#"id="empty""#) {
            Some(_) => Ok(profile),
            None => Err(ReadError::whole("this picture is not a flame graph")),
        };
    };
    profile.about.unit = match root.unit.as_str() {
        "us" => Unit::Microseconds,
        "ns" => Unit::Nanoseconds,
        name => Unit::named(name).unwrap_or(Unit::Count),
    };
    check_limits(&profile, root.weight.into()).map_err(ReadError::whole)?;

    // By distance from the root's row, so that an upside-down graph reads the same.
    let base = root.top;
    let place = |shape: &Shape| ((shape.top - base).abs(), shape.left);
    shapes.sort_by(|a, b| {
        let (a, b) = (place(a), place(b));
        a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1))
    });
    let is_code = |shape: &&Shape| !shape.has_shades(Kind::Label.shades());
    let mut code = shapes[1..].iter().filter(is_code).peekable();
    profile.about.off_cpu = code.peek().is_some()
        && code.all(|s| s.has_shades(BLOCKED_SHADES) || s.has_shades(Kind::Waker.shades()));

    // Each frame's stack and own weight. A frame stands on the last that starts at or before it.
    let mut placed = vec![(StackId::EMPTY, shapes[0].weight)];
    let mut below = 0..1;
    for row in shapes[1..].chunk_by(|a, b| a.top == b.top) {
        for shape in row {
            let before = shapes[below.clone()].partition_point(|s| s.left <= shape.left);
            let (caller, unspent) = &mut placed[below.start + before.saturating_sub(1)];
            let message = || format!("'{}' is wider than the frame under it", shape.name);
            let left_over = unspent.checked_sub(shape.weight);
            *unspent = left_over.ok_or_else(|| ReadError::in_text(bytes, shape.byte, message()))?;
            let name = shape.name.replace(KEPT_SPACE, " ");
            let kind = Kind::ALL.into_iter().find(|k| shape.has_shades(k.shades()));
            let frame = profile.frame(&name, kind.unwrap_or_else(|| Kind::guess(&name, "")), "");
            let stack = profile.call(*caller, frame);
            placed.push((stack, shape.weight));
        }
        below = below.end..placed.len();
    }
    for (stack, weight) in placed {
        profile.add(ThreadId::UNKNOWN, stack, weight, None);
    }
    Ok(profile)
}
