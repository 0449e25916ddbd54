use std::fs;

use super::*;

#[test]
fn each_kind_of_map_is_a_metric() {
    let target = workload("keys").args([1000, 1, 10, 1]).spawn_held();
    let text = format!(
        r#"{} {{
            @reads[comm] = count(); @bytes[args.fd, str(args.buf)] = sum(args.count); @calls++;
            @sizes = hist(args.count); @steps = lhist(args.count, 0, 8, 4); @largest = max(args.count);
            @mean[(kind = "a\"b\n")] = avg(args.count); @spread = quantiles(args.count); @last = -5;
            @_private = count(); @text = comm;
        }}"#,
        on_call(&target)
    );
    let sonde = serve(["-e", &text]);
    assert_eq!(sample(&sonde.get("/metrics"), "sonde_calls_total"), 0.0);
    run_to_end(target);
    for _ in 0..2 {
        let page = sonde.get("/metrics");
        for (series, value) in [
            (r#"sonde_reads_total{comm="keys"}"#, 1000),
            (r#"sonde_bytes_total{fd="9999",buf="7......."}"#, 700),
            ("sonde_calls_total", 1000),
            (r#"sonde_sizes_bucket{le="3"}"#, 400),
            (r#"sonde_sizes_bucket{le="7"}"#, 800),
            (r#"sonde_sizes_bucket{le="+Inf"}"#, 1000),
            (r#"sonde_steps_bucket{le="7"}"#, 800),
            ("sonde_steps_count", 1000),
            ("sonde_largest", 9),
            (r#"sonde_mean_sum{kind="a\"b\n"}"#, 4500),
            (r#"sonde_spread{quantile="0.9"}"#, 8),
            ("sonde_last", -5),
            (r#"sonde_serve_up{source="script"}"#, 1),
            (
                r#"sonde_serve_faults_total{source="script",cause="map_full"}"#,
                0,
            ),
        ] {
            assert_eq!(sample(&page, series), f64::from(value), "{series}");
        }
        assert!(sample(&page, "sonde_serve_kernel_memory_bytes") > 0.0);
        page.lacks("private").lacks("sonde_text");
        passes_promtool(&page);
    }
    sonde.get("/maps").has("<td>comm=&quot;keys&quot;<td>1000");
    sonde.process.interrupt().is("");
}

#[test]
fn keys_past_the_cap_share_a_series_and_clearing_loses_nothing() {
    let target = workload("keys").args([50_000, 2, 500]).spawn_held();
    let text = format!(
        "{} {{ @drained[args.count] = count(); @cleared[args.count] = count(); if (len(@cleared) < 0) {{ exit(); }} }}
        interval:ms:3 {{ print(@cleared); clear(@cleared); }}",
        on_call(&target)
    );
    let sonde = serve(["--max-series", "20", "-e", &text]);
    target.resume();
    let totals = |name: &str| {
        let page = sonde.get("/metrics");
        let lines = page.stdout.lines().filter(|line| line.starts_with(name));
        let values = lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
        Vec::from_iter(values)
    };
    let mut before = 0;
    eventually("all the calls", || {
        let total = totals("sonde_cleared_total").iter().sum();
        assert!(total >= std::mem::replace(&mut before, total));
        (total >= 100_000).then_some(())
    });
    target.finish();
    for name in ["sonde_drained_total", "sonde_cleared_total"] {
        let values = totals(name);
        assert_eq!((values.len(), values.iter().sum()), (21, 100_000));
    }
    sonde
        .get("/metrics")
        .has(r#"sonde_drained_total{overflow="true"} 96000"#);
}

#[test]
fn tools_are_served_in_seconds() {
    let target = workload("getppid").args([500, 1]).spawn_held();
    // Its life is the tools'.
    let bystander = program("sleep").arg(1000).spawn();
    let pids = format!("{},{}", target.pid(), bystander.pid());
    let tools = ["syscount -L --syscall getppid", "runqlat", "execsnoop"];
    let sonde = serve(tools.map(|tool| format!("{tool} -p {pids}")));
    run_to_end(target);
    let execs = r#"sonde_execsnoop_events_total{comm="getppid"} 1"#;
    let page = eventually(execs, || {
        Some(sonde.get("/metrics")).filter(|it| it.stdout.contains(execs))
    });
    let time = |part| {
        sample(
            &page,
            &format!(r#"sonde_syscount_time_seconds_{part}{{syscall="getppid"}}"#),
        )
    };
    assert_eq!(time("count"), 500.0);
    assert!(time("sum") > 0.0 && time("sum") < 60.0);
    assert!(sample(&page, "sonde_runqlat_latency_seconds_count") > 0.0);
    page.lacks("execve")
        .has(r#"sonde_runqlat_latency_seconds_bucket{le="0.001023"}"#);
    passes_promtool(&page);
}

#[test]
fn prometheus_works_out_a_quantile() {
    let target = workload("keys").args([1000, 1, 1000]).spawn_held();
    let text = format!(
        "{} {{ @sizes = lhist(args.count, 0, 1000, 100); }}",
        on_call(&target)
    );
    let sonde = serve(["-e", &text]);
    run_to_end(target);

    let folder = tempfile::tempdir().unwrap();
    let address = sonde.url.trim_start_matches("http://");
    let config = format!(
        "scrape_configs: [{{job_name: sonde, scrape_interval: 1s, static_configs: [{{targets: ['{address}']}}]}}]"
    );
    fs::write(folder.path().join("prometheus.yml"), config).unwrap();
    let prometheus = prometheus_program("prometheus").dir(folder.path());
    let flags = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address=127.0.0.1:0",
    ];
    let mut prometheus = prometheus.args(flags).spawn();
    prometheus.wait_for("ready to receive web requests");
    let bound = regex::Regex::new(r"address=(127.0.0.1:[1-9]\d*)").unwrap();
    let address = eventually("its address", || {
        Some(bound.captures(&prometheus.stderr())?[1].to_owned())
    });
    let query =
        format!("http://{address}/api/v1/query?query=histogram_quantile(0.75,sonde_sizes_bucket)");
    let answer = eventually("a scrape", || {
        let answer = curl().arg(&query).run().json().remove(0);
        answer["data"]["result"][0]["value"][1]
            .as_str()
            .map(String::from)
    });
    assert_eq!(answer, "749");
}

#[test]
fn a_reload_replaces_only_what_changed_and_works() {
    let folder = tempfile::tempdir().unwrap();
    let write = |file: &str, statement: &str| {
        let text = format!("begin {{ {statement} }} interval:s:100 {{ }}");
        fs::write(folder.path().join(file), text).unwrap();
    };
    write("a.bt", "@version = 1;");
    write("b.bt", "@started = nsecs;");
    let command = || sonde(["serve", "--listen", "0", "a.bt", "b.bt"]).dir(folder.path());
    let mut sonde = Serving::start(command());
    let started = sample(&sonde.get("/metrics"), "sonde_started");
    for (statement, message, version) in [
        ("@version = 2;", "Reloaded a.bt", 2.0),
        (
            "@version = ;",
            "a.bt did not start. The old one goes on.",
            2.0,
        ),
        ("@started = 1;", "b.bt has sonde_started too", 2.0),
        ("@version = 3;", "goes on.\nReloaded a.bt", 3.0),
    ] {
        write("a.bt", statement);
        sonde.process.signal(Signal::HUP);
        sonde.process.wait_for(message);
        let page = sonde.get("/metrics");
        assert_eq!(sample(&page, "sonde_version"), version);
        assert_eq!(sample(&page, "sonde_started"), started);
    }
    sonde
        .get("/metrics")
        .has(r#"sonde_serve_reloads_total{outcome="failed"} 2"#);
    sonde.process.interrupt();
    write("b.bt", "@oops");
    command().fails("b.bt did not start");
}

#[test]
fn what_cannot_be_served_is_refused() {
    for (operand, message) in [
        ("strace", "cannot be served"),
        ("biolatenc", "biolatency"),
        ("runqlat --nonsense", "--nonsense"),
        ("missing.bt", "failed to open file 'missing.bt'"),
    ] {
        sonde(["serve", "--listen", "0", operand]).fails(message);
    }
}
