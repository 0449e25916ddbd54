//! What `-x` and `#pragma D option` can set.

use crate::diagnostic::did_you_mean;

#[derive(Debug, Clone, Default)]
pub struct Settings {
    pub quiet: bool,
    pub flow_indent: bool,
    pub destructive: bool,
    /// A description may match nothing.
    pub allow_no_probes: bool,
    /// A missing `$1` is zero or empty.
    pub default_operands: bool,
    pub spare_operands: bool,
    pub string_size: Option<u64>,
    pub kernel_frames: Option<u64>,
    pub user_frames: Option<u64>,
    pub order: Order,
}

/// How an aggregation's rows are sorted.
#[derive(Debug, Clone, Copy, Default)]
pub struct Order {
    pub by_key: bool,
    pub reversed: bool,
    /// The key to compare first.
    pub key: usize,
    /// The aggregation of a `printa` to compare first.
    pub column: usize,
}

/// These tune buffers and threads that sonde sizes and wakes by itself.
const NEEDLESS: [&str; 19] = [
    "aggrate",
    "aggsize",
    "bufresize",
    "bufsize",
    "cleanrate",
    "cpp",
    "dynvarsize",
    "errtags",
    "evaltime",
    "jstackframes",
    "jstackstrsize",
    "mangled",
    "nolibs",
    "nspec",
    "specsize",
    "statusrate",
    "switchrate",
    "temporal",
    "verbose",
];

impl Settings {
    /// Takes `name` or `name=value`.
    pub fn set(&mut self, option: &str) -> Result<(), String> {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        let (name, value) = (name.trim(), value.trim());
        let is_on = !matches!(
            value,
            "no" | "off" | "false" | "unset" | "disable" | "disabled"
        );
        let number = || size(value).ok_or_else(|| format!("option '{name}' needs a number"));
        let switches = [
            ("quiet", &mut self.quiet),
            ("flowindent", &mut self.flow_indent),
            ("destructive", &mut self.destructive),
            ("zdefs", &mut self.allow_no_probes),
            ("defaultargs", &mut self.default_operands),
            ("argref", &mut self.spare_operands),
            ("aggsortkey", &mut self.order.by_key),
            ("aggsortrev", &mut self.order.reversed),
        ];
        let hint = did_you_mean(name, switches.iter().map(|(own, _)| *own).chain(NEEDLESS));
        if let Some((_, switch)) = switches.into_iter().find(|(own, _)| *own == name) {
            *switch = is_on;
            return Ok(());
        }
        match name {
            "strsize" => self.string_size = Some(number()?),
            "stackframes" => self.kernel_frames = Some(number()?),
            "ustackframes" => self.user_frames = Some(number()?),
            "aggsortkeypos" => self.order.key = number()? as usize,
            "aggsortpos" => self.order.column = number()? as usize,
            "bufpolicy" if value == "switch" => {}
            "bufpolicy" => return Err("the only buffer policy is 'switch'".into()),
            _ if NEEDLESS.contains(&name) => {}
            _ => {
                let hint = hint.map(|hint| format!(". {hint}")).unwrap_or_default();
                return Err(format!(
                    "there is no option '{}'{hint}",
                    name.escape_debug()
                ));
            }
        }
        Ok(())
    }
}

/// A number, which may end in `k` or `m`.
fn size(text: &str) -> Option<u64> {
    let text = text.to_ascii_lowercase();
    let scaled = |suffix, bits: u32| {
        text.strip_suffix(suffix)?
            .parse::<u64>()
            .ok()?
            .checked_mul(1 << bits)
    };
    scaled("k", 10).or(scaled("m", 20)).or(text.parse().ok())
}
