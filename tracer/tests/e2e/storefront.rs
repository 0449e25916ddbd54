//! The investigations of docs/tutorial-dotnet.md, as an ordinary user, on its service.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use serde_json::{Value, json};

use crate::harness::*;

fn storefront() -> Cmd {
    let source = repository("examples/storefront/Storefront.cs");
    let dll = xtask::dotnet::compile(&source).unwrap();
    program(xtask::dotnet::host(10).unwrap().display())
        .arg(dll.display())
        .args(["--urls", "http://127.0.0.1:0"])
}

struct Service {
    process: Process,
    address: String,
}

impl Service {
    fn start(payments: &str) -> Self {
        // Small stacks keep the dump small.
        let mut process = (storefront().args(["--Payments", payments]))
            .env("DOTNET_PROCESSOR_COUNT", 4)
            .env("DOTNET_hostBuilder__reloadConfigOnChange", false)
            .under(["prlimit", "--stack=1048576"])
            .timeout(300)
            .as_user()
            .spawn();
        process.wait_until("its address", |stdout, _| stdout.ends_with('\n'));
        let address = process.stdout().rsplit('/').next().unwrap().trim().into();
        Self { process, address }
    }

    /// All on one connection, which the service closes after the last.
    fn send(&self, request: &str, count: usize) -> TcpStream {
        let mut socket = TcpStream::connect(&self.address).unwrap();
        let head = format!("{request} HTTP/1.1\r\nHost: shop\r\nContent-Length: 0\r\n");
        let others = format!("{head}\r\n").repeat(count - 1);
        write!(socket, "{others}{head}Connection: close\r\n\r\n").unwrap();
        socket
    }

    fn ask(&self, request: &str, count: usize) -> String {
        let mut answers = String::new();
        (self.send(request, count).read_to_string(&mut answers)).unwrap();
        answers
    }

    fn tool(&self, words: &str) -> Cmd {
        (sonde(words.split(' ')).arg("-p").arg(self.process.pid()))
            .timeout(180)
            .as_user()
    }
}

#[test]
fn each_bug_of_the_running_service_is_found() {
    // The port stays ours, and nothing listens at it on the other address.
    let reserved = TcpListener::bind("127.0.0.1:0").unwrap();
    let closed = format!("127.0.0.2:{}", reserved.local_addr().unwrap().port());
    let service = Service::start(&format!("http://{closed}"));
    failing_call(&service, &closed);
    busy_core(&service);
    hangs_and_leak(&service);
}

fn failing_call(service: &Service, closed: &str) {
    let tools = [
        "dotnet requests -x",
        "dotnet exceptions",
        "dotnet exceptions -a",
    ];
    let tools = tools.map(|words| service.tool(words).attach());
    assert!(service.ask("POST /checkout", 1).contains("try again"));
    let [requests, exceptions, all] = tools.map(Process::interrupt);
    requests.has("POST /checkout");
    let refused = format!("failed: Connection refused ({closed})");
    assert_eq!(requests.stdout.matches(&refused).count(), 3, "{requests}");
    // Each attempt fails once, and may then go on on another thread.
    let count = |out: &Output| out.stdout.matches("HttpRequestException").count();
    assert!((3..=9).contains(&count(&exceptions)), "{exceptions}");
    assert!(count(&all) > 20, "{all}");
}

fn busy_core(service: &Service) {
    let mut profile = service.tool("profile -F 499 -f").spawn();
    profile.wait_until("its source", |_, stderr| stderr.contains("Using "));
    service.ask("GET /search?q=camping+lantern", 3);
    let out = profile.interrupt();
    out.stderr_has("Using perf events")
        .matches(r"Storefront.Catalog.Search \(.*Storefront.cs:\d+\);");
}

fn hangs_and_leak(service: &Service) {
    service.ask("POST /cart/7", 500);
    let mut held = Vec::new();
    // Each round makes it likelier that the two orders meet, and that workers wait for a price.
    let is_stuck = |frame: &str, count: usize| {
        let stacks = service.tool("dotnet stack report").run().stdout;
        stacks.matches(frame).count() >= count
    };
    while !is_stuck("Monitor.Enter(", 2) {
        assert!(held.len() < 40, "the service does not deadlock");
        held.extend(
            ["north/south", "south/north"].map(|it| service.send(&format!("POST /move/{it}"), 1)),
        );
        std::thread::sleep(std::time::Duration::from_millis(300));
    }
    held.extend((0..200).map(|_| service.send("GET /price/3", 20)));
    assert!((0..1000).any(|_| is_stuck("Task.InternalWait(", 3)));

    let folder = user_folder();
    let dump = folder.path().join("shop.dump");
    let out = (service
        .tool("dotnet diagnose")
        .arg("-o")
        .arg(dump.display()))
    .run();
    out.matches(r#"threads .* \(".NET TP Worker"\), serving POST /move/.*, POST /move/"#)
        .matches(r"Inventory.Move\(.*\n    DynamicClass.lambda_method.*\n    ... \d+ frames in libraries\n")
        .has("== Thread pool starvation")
        .has("serving GET /price/3:")
        .has("Storefront.Prices+<FetchRateAsync>")
        .has(": as above\n")
        .matches(r"more, in libraries\n.* Storefront.Prices\n    .Changed -> (.*\n)*.* Storefront.Cart\n");

    let again = sonde(["dotnet", "diagnose", "--json"]).arg(dump.display());
    let diagnosis: Value = again.timeout(180).as_user().run().json().remove(0);
    let mut findings = diagnosis["findings"].as_array().unwrap().iter();
    let blocked = findings.find(|it| it["kind"] == "sync_over_async").unwrap();
    assert_eq!(blocked["stacks"][0]["requests"], json!(["GET /price/3"]));
    let summary = blocked["summary"].as_str().unwrap();
    assert!(!summary.contains("in Microsoft."), "{summary}");
}

#[test]
fn the_cause_of_a_failed_start_is_shown_once() {
    let service = storefront().args(["--Catalog", "/missing.txt"]).to_string();
    let tool =
        sonde(["dotnet", "exceptions", "-s", "-t", "NotFound", "--"]).args(service.split(' '));
    let out = tool.as_user().try_run();
    out.has("Storefront.Catalog..ctor");
    assert_eq!(out.stdout.matches("'/missing.txt'").count(), 1, "{out}");
}
