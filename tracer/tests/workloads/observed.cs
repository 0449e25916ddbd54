// What `sonde dotnet` is tested on. It prints "ready", then obeys lines of input:
// `emit N`, `flood N THREADS`, `kinds`, `throw`, `fetch`. With an argument, it obeys that and ends.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Diagnostics.Metrics;
using System.Diagnostics.Tracing;
using System.Linq;
using System.Net;
using System.Net.Http;
using System.Net.Sockets;
using System.Runtime.CompilerServices;
using System.Threading;

[EventSource(Name = "Test-Orders")]
sealed class Orders : EventSource
{
    public static readonly Orders Log = new();
    [Event(1)] public void Placed(int number) => WriteEvent(1, number);
    [Event(2)]
    public void Kinds(bool yes, string text, long large, double real, Guid id) =>
        WriteEvent(2, yes, text, large, real, id);
}

[EventSource(Name = "Test-Lists")]
sealed class Lists : EventSource
{
    public static readonly Lists Log = new();
    Lists() : base(EventSourceSettings.EtwSelfDescribingEventFormat) { }
    [Event(1)] public void Listed(int[] list, bool more) => WriteEvent(1, list, more);
}

static class Program
{
    static readonly List<object> Kept = new();
    static volatile int spins;

    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.NoOptimization)]
    static void Spin() { for (var watch = Stopwatch.StartNew(); watch.ElapsedMilliseconds < 5;) for (int i = 0; i < 100_000; i++) spins++; }

    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.NoOptimization)]
    static void Work() { for (; ; Thread.Sleep(45)) Spin(); }

    [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.NoOptimization)]
    static void Nap(int depth) { if (depth > 0) Nap(depth - 1); else Thread.Sleep(Timeout.Infinite); }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Emit(int count) { for (int i = 0; i < count; i++) Orders.Log.Placed(i); }

    static void Count()
    {
        EventCounter mean = new("mean", Orders.Log) { DisplayName = "Mean", DisplayUnits = "ms" };
        IncrementingEventCounter sum = new("sum", Orders.Log);
        double total = 0;
        Kept.Add(new PollingCounter("level", Orders.Log, () => 42) { DisplayName = "=Level, \"now\"" });
        Kept.Add(new IncrementingPollingCounter("growth", Orders.Log, () => total += 7));
        Meter meter = new("Test.Shop");
        Counter<int> sold = meter.CreateCounter<int>("sold", "hats");
        Histogram<double> size = meter.CreateHistogram<double>("size", "cm");
        meter.CreateObservableGauge("heat", () => 36.5);
        meter.CreateObservableUpDownCounter("queue", () => -3);
        Kept.Add(new Timer(_ =>
        {
            mean.WriteMetric(5);
            sum.Increment(3);
            sold.Add(2, new KeyValuePair<string, object?>("colour", "red"));
            size.Record(64);
        }, null, 0, 20));
    }

    /// A request to a listener of our own, on loopback.
    static void Fetch()
    {
        using TcpListener listener = new(IPAddress.Loopback, 0);
        listener.Start();
        using HttpClient client = new(new SocketsHttpHandler { UseProxy = false });
        var response = client.GetAsync($"http://localhost:{((IPEndPoint)listener.LocalEndpoint).Port}/hats");
        using Socket peer = listener.AcceptSocket();
        peer.Receive(new byte[4096]);
        peer.Send("HTTP/1.1 204 No Content\r\n\r\n"u8);
        response.Wait();
    }

    static void Obey(string[] words)
    {
        switch (words[0])
        {
            case "emit": Emit(int.Parse(words[1])); break;
            case "flood":
                Thread[] threads = Enumerable.Range(0, int.Parse(words[2])).Select(_ => new Thread(() => Emit(int.Parse(words[1])))).ToArray();
                foreach (Thread thread in threads) thread.Start();
                foreach (Thread thread in threads) thread.Join();
                break;
            case "kinds":
                Orders.Log.Kinds(true, "hé\u001b", -1L << 40, 2.5, new Guid("00112233-4455-6677-8899-aabbccddeeff"));
                Orders.Log.Write("Shaped", new { yes = true, inner = new { n = 7 }, text = "end" });
                Lists.Log.Listed(new[] { 4, 5 }, false);
                break;
            case "fetch": Fetch(); break;
            case "throw": throw new InvalidOperationException("planted");
        }
        Console.WriteLine($"done {string.Join(' ', words)}");
    }

    static void Main(string[] args)
    {
        Kept.Add(Orders.Log);
        if (args.Length > 0) { Obey(args); return; }
        Count();
        new Thread(Work) { Name = "worker", IsBackground = true }.Start();
        Thread napper = new(() => Nap(3)) { Name = "napper", IsBackground = true };
        napper.Start();
        while (!napper.ThreadState.HasFlag(System.Threading.ThreadState.WaitSleepJoin)) Thread.Sleep(1);
        Console.WriteLine("ready");
        while (Console.ReadLine() is string line) Obey(line.Split(' '));
    }
}
