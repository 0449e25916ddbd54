use super::*;
use crate::monitor::{Pod, ready};

#[test]
fn counters_of_dotnet_processes_come_and_go() {
    let pod = Pod::new();
    let operand = "dotnet counters -n observed --refresh-interval 0.2 --counters System.Runtime,Test-Orders,Test.Shop";
    let first = ready(pod.program(8, "observed"));
    let sonde = Serving::start(pod.apart(&["serve", "--listen", "0", operand]));
    let second = ready(pod.program(10, "observed"));
    let labels = |target: &Process| format!("pid=\"{}\",process=\"observed\"", target.pid());
    let page = eventually("both processes", || {
        let page = sonde.get("/metrics");
        let series = [
            "testorders_growth_total{",
            "testshop_size_cm_count{",
            "testshop_queue{",
        ];
        series
            .iter()
            .all(|it| page.stdout.matches(it).count() == 2)
            .then_some(page)
    });
    passes_promtool(&page);
    for labels in [&first, &second].map(labels) {
        let value = |name: &str| sample(&page, &format!("{name}{{{labels}}}"));
        assert_eq!(
            ["sonde_dotnet_up", "testorders_level", "testshop_queue"].map(value),
            [1.0, 42.0, -3.0]
        );
        assert_eq!(value("testorders_growth_total") % 7.0, 0.0);
        assert_eq!(
            value("testshop_size_cm_sum"),
            64.0 * value("testshop_size_cm_count")
        );
    }
    let gone = labels(&first);
    first.finish();
    let page = eventually("the first to go", || {
        Some(sonde.get("/metrics")).filter(|it| !it.stdout.contains(&gone))
    });
    page.has(&labels(&second));
}
