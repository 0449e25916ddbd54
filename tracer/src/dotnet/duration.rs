//! Lengths of time, as Microsoft's tools take them.

use std::time::Duration;

pub fn parse(text: &str) -> Result<Duration, String> {
    let number = |text: &str| {
        let is_plain = text.chars().all(|it| it.is_ascii_digit() || it == '.');
        text.parse::<f64>().ok().filter(|_| is_plain)
    };
    let sum = |parts: [&str; 4]| -> Option<f64> {
        let weighed = parts.into_iter().zip([86400.0, 3600.0, 60.0, 1.0]);
        weighed.map(|(part, size)| Some(number(part)? * size)).sum()
    };
    let seconds = match text.split(':').collect::<Vec<_>>()[..] {
        [days, hours, minutes, seconds] => sum([days, hours, minutes, seconds]),
        [start, minutes, seconds] => {
            let (days, hours) = start.split_once('.').unwrap_or(("0", start));
            sum([days, hours, minutes, seconds])
        }
        // .NET would read two parts as hours and minutes, which few people mean.
        _ => [
            ("ms", 1e-3),
            ("s", 1.0),
            ("m", 60.0),
            ("h", 3600.0),
            ("", 1.0),
        ]
        .into_iter()
        .find_map(|(unit, size)| Some(number(text.strip_suffix(unit)?)? * size)),
    };
    (seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()))
        .ok_or("write it as dd:hh:mm:ss, as hh:mm:ss, or as in 30, 30s or 5m".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_each_form() {
        let millis = |text| parse(text).ok().map(|it| it.as_millis());
        assert_eq!(millis("01:02:03:04"), Some(93_784_000));
        assert_eq!(millis("1.02:03:04"), Some(93_784_000));
        assert_eq!(millis("00:00:00.5"), Some(500));
        assert_eq!(
            ["30", "2m", "250ms"].map(millis),
            [30_000, 120_000, 250].map(Some)
        );
        assert_eq!(["00:30", "-1", "", "inf", "1e9"].map(millis), [None; 5]);
    }
}
