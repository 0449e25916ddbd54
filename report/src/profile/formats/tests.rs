use super::{Format, read};
use crate::profile::{About, Kind, Profile, Span, Unit};

const STACKS: &str = "\
app;main 1
app;main;parse 7
app;main;parse;read 20
app;main;render 4
worker 2;run;run 300
";

const PERF_SCRIPT: &str = "\
# captured on: today
Web Content 2  41/43 [001] 1200.000100:   250000 cpu-clock:ppp:
\tffffffff81000010 schedule+0x10 ([kernel.kallsyms])
\t          55d0c2 f(int (*)(char))+0x12 (/opt/my app (deleted))
\t          55d000 [unknown] (/usr/lib/libc.so.6)

sort    42 1201.5:   250000 cpu-clock:ppp:
\t          55d0c2 compare+0x12 (/usr/bin/sort)
  sort.c:12

sort    42 1201.6:   9 page-faults:
\t          55d0c2 grow+0x12 (/usr/bin/sort)

            sort    42 1201.7:   250000 cpu-clock:ppp:      55d0c2 compare+0x12 (/usr/bin/sort)
";

fn parse(bytes: impl AsRef<[u8]>) -> Profile {
    read(&mut bytes.as_ref(), None).unwrap().profile
}

fn error(bytes: impl AsRef<[u8]>) -> String {
    read(&mut bytes.as_ref(), None).unwrap_err().to_string()
}

fn written(profile: &Profile, format: Format) -> Vec<u8> {
    let mut bytes = Vec::new();
    format.write(profile, &mut bytes).unwrap();
    bytes
}

fn folded(profile: &Profile) -> String {
    String::from_utf8(written(profile, Format::Folded)).unwrap()
}

fn formats() -> impl Iterator<Item = Format> {
    Format::ALL.into_iter().map(|(format, ..)| format)
}

#[test]
fn every_format_reads_back_what_it_wrote() {
    for format in formats() {
        for stacks in [STACKS, ""] {
            let again = parse(written(&parse(stacks), format));
            assert_eq!(folded(&again), stacks, "{format:?}");
        }
    }
}

#[test]
fn hostile_names_stay_one_frame() {
    let names = [
        "# x",
        "</script><b>&amp;\"",
        "a\nb\x1b[2J\u{ffff}",
        "[u8; 4]",
        "ends in 7",
    ];
    let mut profile = Profile::default();
    let frames = names.map(|name| profile.frame(name, Kind::Native, ""));
    let (stack, first) = (profile.stack(frames), profile.stack([frames[1]]));
    let thread = profile.thread(1, 2, "t\n");
    profile.add(thread, stack, 5, None);
    profile.add(thread, first, 1, None);
    let expected = "\\x23 x;</script><b>&amp:\";a\\x0ab\\x1b[2J\u{fffd};[u8: 4];ends in 7 5\n\
                    </script><b>&amp:\" 1\n";
    for format in formats() {
        let again = folded(&parse(written(&profile, format)));
        let lines = |text: &str| {
            text.lines()
                .map(String::from)
                .collect::<std::collections::BTreeSet<_>>()
        };
        assert_eq!(lines(&again), lines(expected), "{format:?}");
    }
}

#[test]
fn units_threads_and_kernel_frames_survive() {
    let mut profile = Profile::new(About {
        title: "waits".into(),
        unit: Unit::Microseconds,
        ..About::default()
    });
    let frame = profile.frame("schedule", Kind::Kernel, "");
    let (stack, thread) = (profile.stack([frame]), profile.thread(4, 5, "io (1)"));
    profile.add(thread, stack, 9, Some(Span::at(3 * Profile::SLICE)));
    for format in formats().filter(|&format| format != Format::Folded) {
        let again = parse(written(&profile, format));
        assert_eq!(again.about, profile.about, "{format:?}");
        assert_eq!(again.leaf(again.samples[0].stack).kind, Kind::Kernel);
        if format != Format::Svg {
            assert_eq!(again.threads, profile.threads, "{format:?}");
        }
        assert_eq!(
            again.timeline.entries.len(),
            usize::from(format.has_timeline())
        );
    }
}

#[test]
fn a_difference_keeps_both_weights() {
    let (before, after) = (parse("a;b 10\na;gone 10\n"), parse("a;b 30\na;new 10\n"));
    let both = Profile::difference(&before, &after, false);
    for format in formats().filter(|&format| format != Format::Svg) {
        let again = folded(&parse(written(&both, format)));
        assert_eq!(again, "a;b 10 30\na;gone 10 0\na;new 0 10\n", "{format:?}");
    }
    let scaled = folded(&Profile::difference(&before, &after, true));
    assert_eq!(scaled, "a;b 20 30\na;gone 20 0\na;new 0 10\n");
    let svg = String::from_utf8(written(&both, Format::Svg)).unwrap();
    assert!(svg.contains("<title>b (30 samples, 75.00%; +50.00%)"));
}

#[test]
fn frames_that_are_mostly_blocked_are_blue() {
    let profile = parse("main;spin 5\nmain;nap 1\nmain;nap;[off-CPU] 5\n");
    let svg = String::from_utf8(written(&profile, Format::Svg)).unwrap();
    let is_blue = |name: &str| {
        let frame = svg.split_once(&format!("<title>{name} (")).unwrap().1;
        let fill = frame.split_once("rgb(").unwrap().1.split([',', ')']);
        let fill: Vec<u8> = fill.take(3).map(|part| part.parse().unwrap()).collect();
        fill[2] > fill[0]
    };
    assert_eq!(["main", "spin", "nap"].map(is_blue), [false, false, true]);
}

#[test]
fn folded_files_may_be_untidy() {
    let untidy = format!("\u{feff}# made 2020\n\n{}", STACKS.trim_end())
        .replace(" 7", "\t7  ")
        .replace('\n', "\r\n");
    assert_eq!(folded(&parse(untidy)), STACKS);
    assert_eq!(
        folded(&parse("a 0.5\na 0.5\nab;c_[k] 1.0\n")),
        "a 1\nab;c_[k] 1\n"
    );
}

#[test]
fn perf_script_gives_stacks_threads_and_times() {
    let reading = read(&mut PERF_SCRIPT.as_bytes(), None).unwrap();
    let mut profile = reading.profile;
    profile.about.annotated = true;
    assert_eq!(
        folded(&profile),
        "Web Content 2;[libc.so.6];f(int (*)(char));schedule_[k] 1\nsort;compare 2\n"
    );
    assert_eq!((profile.threads[1].pid, profile.threads[1].tid), (41, 43));
    assert_eq!(profile.about.duration, 1_699_900_000);
    assert!(reading.left_out.unwrap().contains("page-faults"));

    let faults = read(&mut PERF_SCRIPT.as_bytes(), Some("page-faults")).unwrap();
    assert_eq!(folded(&faults.profile), "sort;grow 1\n");
}

#[test]
fn evented_speedscope_gives_time_by_stack() {
    let profile = parse(
        r#"{"shared":{"frames":[{"name":"a"},{"name":"b"}]},"profiles":[{"type":"evented",
        "unit":"milliseconds","events":[{"type":"O","frame":0,"at":1},{"type":"O","frame":1,"at":2},
        {"type":"C","frame":1,"at":4.5},{"type":"C","frame":0,"at":5}]}]}"#,
    );
    assert_eq!(folded(&profile), "a 1500\na;b 2500\n");
}

#[test]
fn errors_give_the_position() {
    for (text, expected) in [
        ("a 1\n\nb;c\n", "line 3: expected a folded stack"),
        ("a 1\rb 2\r", "line 1: lines end in a carriage return"),
        ("a 1,234\n", "line 1: expected a folded stack"),
        (
            "a 1\nb 99999999999999999999\n",
            "line 2: the weights add up",
        ),
        (
            &PERF_SCRIPT[..PERF_SCRIPT.find("my app").unwrap()],
            "line 4: the file is cut off",
        ),
        (
            "{\"shared\":\n{\"frames\":[",
            "line 2, column 11: the file is cut off",
        ),
        ("<svg>\n<g>", "line 2, column 4: the file is cut off"),
        (
            "\x0a\x04\x08\x01\x10\x02\x12\x09\x01",
            "byte 6: the pprof data is cut off",
        ),
    ] {
        let message = error(text);
        assert!(message.starts_with(expected), "{text:?}: {message}");
    }
}

#[test]
fn a_cut_off_file_is_never_taken_for_whole() {
    for format in [Format::Svg, Format::Html, Format::Pprof, Format::Speedscope] {
        let bytes = written(&parse(STACKS), format);
        for end in (300..bytes.len()).step_by(53).chain([bytes.len() / 2]) {
            if let Ok(reading) = read(&mut &bytes[..end], None) {
                assert_eq!(folded(&reading.profile), STACKS, "{format:?} cut at {end}");
            }
        }
    }
}
