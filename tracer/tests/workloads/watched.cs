// An ASP.NET Core service for the sidecar's tests. It prints "ready", then obeys lines of input:
// `log`, `flood N`, `level N`, and `get PATH`, which asks itself for /status/CODE or /hang.
using System;
using System.Collections.Generic;
using System.Diagnostics.Metrics;
using System.Diagnostics.Tracing;
using System.Linq;
using System.Net.Http;
using System.Threading;
using System.Threading.Tasks;
using Microsoft.AspNetCore.Builder;
using Microsoft.AspNetCore.Http;
using Microsoft.Extensions.DependencyInjection;
using Microsoft.Extensions.Logging;

[EventSource(Name = "Test-Tank")]
sealed class Tank : EventSource
{
    public static readonly Tank Log = new();
    [Event(1)] public void Opened() => WriteEvent(1);
}

sealed class Barrel { }

static class Watched
{
    static readonly Barrel[] Barrels = Enumerable.Range(0, 1234).Select(_ => new Barrel()).ToArray();
    static volatile int level;

    static void Main()
    {
        Tank.Log.Opened();
        using PollingCounter counter = new("level", Tank.Log, () => level);
        using Meter meter = new("Test.Tank");
        Counter<int> poured = meter.CreateCounter<int>("poured", "{litre}");
        Histogram<double> waits = meter.CreateHistogram<double>("wait", "ms");
        meter.CreateObservableGauge("depth", () => level);

        WebApplicationBuilder builder = WebApplication.CreateEmptyBuilder(new());
        Microsoft.AspNetCore.Hosting.WebHostBuilderKestrelExtensions.UseKestrelCore(builder.WebHost);
        builder.Logging.AddEventSourceLogger();
        WebApplication app = builder.Build();
        app.Urls.Add("http://127.0.0.1:0");
        RunExtensions.Run(app, context =>
        {
            string[] parts = context.Request.Path.Value!.Split('/');
            if (parts[1] == "hang") return Task.Delay(Timeout.Infinite);
            context.Response.StatusCode = int.Parse(parts[2]);
            return Task.CompletedTask;
        });
        app.StartAsync().Wait();
        ILogger logger = app.Services.GetRequiredService<ILoggerFactory>().CreateLogger("Tank");
        using HttpClient client = new(new SocketsHttpHandler { UseProxy = false });

        Console.WriteLine("ready");
        while (Console.ReadLine() is string line)
        {
            string[] words = line.Split(' ');
            switch (words[0])
            {
                case "log":
                    logger.LogDebug("quiet");
                    using (logger.BeginScope("Order {Order}", 7))
                        logger.LogWarning(new EventId(5, "Low"), new InvalidOperationException("dry"), "{Left} left\u001b\nfail: forged", 3);
                    break;
                case "flood":
                    for (int i = 0; i < int.Parse(words[1]); i++) logger.LogWarning("{Number} {Text}", i, new string('x', 4000));
                    break;
                case "level":
                    level = int.Parse(words[1]);
                    poured.Add(level, new KeyValuePair<string, object?>("pid", "a,\"b"));
                    waits.Record(250);
                    break;
                case "get":
                    Task request = client.GetAsync(app.Urls.First() + words[1]);
                    if (words[1] != "/hang") request.Wait();
                    break;
            }
            Console.WriteLine($"done {line}");
        }
        GC.KeepAlive(Barrels);
    }
}
