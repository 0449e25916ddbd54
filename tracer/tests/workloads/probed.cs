// Does what its arguments say, then what each line of its input says, which it reports as done.
using System;
using System.Diagnostics.Tracing;
using System.Linq;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;
using System.Threading.Tasks;

[EventSource(Name = "My-Company.Orders")]
sealed class Orders : EventSource
{
    public static readonly Orders Log = new();
    [Event(1)] public void Placed(string customer, double total) => WriteEvent(1, customer, total);
    [Event(2)] public void Refunded(int total, bool isLate) => WriteEvent(2, total, isLate);
    [Event(3)] public void Tick(int number) => WriteEvent(3, number);
    [Event(4)] public void Entered(int number) => WriteEvent(4, number);
    [Event(5)] public void Left() => WriteEvent(5);
}

sealed class Parcel { public long A = 1, B = 2, C = 3, D = 4, E = 5, F = 6; }

static class Probed
{
    const MethodImplOptions Apart = MethodImplOptions.NoInlining | MethodImplOptions.NoOptimization;
    static readonly object Gate = new();
    public static volatile object? Kept;

    [DllImport("libc")] static extern int getppid();

    [MethodImpl(Apart)] static void Validate(int i) =>
        throw (i % 4 == 0 ? new ArgumentException("bad \u001b[2Jid") : new TimeoutException("slow"));

    [MethodImpl(Apart)] static void Handle(int i) { try { Validate(i); } catch (Exception) { } }
    [MethodImpl(Apart)] static void Pack() => Kept = new Parcel();
    [MethodImpl(Apart)] static void Spin() { while (true) Step(); }
    [MethodImpl(Apart)] static void Step() { for (int i = 0; i < 1000; i++) { } }
    [MethodImpl(Apart)] static void Doze() => Thread.Sleep(Timeout.Infinite);
    [MethodImpl(Apart)] static void Queue() { lock (Gate) { } }

    static Thread Start(string name, ThreadStart work)
    {
        Thread thread = new(work) { Name = name, IsBackground = true };
        thread.Start();
        return thread;
    }

    static void Contend()
    {
        Thread waiter;
        lock (Gate)
        {
            waiter = Start("waiter", Queue);
            while (!waiter.ThreadState.HasFlag(ThreadState.WaitSleepJoin)) Thread.Sleep(1);
            Thread.Sleep(20);
        }
        waiter.Join();
    }

    // Makes `i % 3` calls between two events, which come from other threads, and one outside.
    static void Mark(int i)
    {
        Start("marker", () => Orders.Log.Entered(i)).Join();
        for (int call = 0; call < i % 3; call++) getppid();
        Orders.Log.Left();
        getppid();
    }

    // The last task frees the others, and runs only once the pool has grown.
    static void Starve()
    {
        using ManualResetEventSlim free = new();
        int count = Math.Max(ThreadPool.ThreadCount, Environment.ProcessorCount);
        Task[] blocked = Enumerable.Range(0, count).Select(_ => Task.Run(() => free.Wait())).ToArray();
        ThreadPool.QueueUserWorkItem(_ => free.Set());
        Task.WaitAll(blocked);
    }

    static void Do(string line)
    {
        string[] words = line.Split('=');
        int count = words.Length > 1 ? int.Parse(words[1]) : 1;
        Action<int> step = words[0] switch
        {
            "throw" => Handle,
            "tick" => Orders.Log.Tick,
            "pack" => _ => Pack(),
            "collect" => _ => GC.Collect(),
            "contend" => _ => Contend(),
            "mark" => Mark,
            "starve" => _ => Starve(),
            "spin" => _ => Start("spinner", Spin),
            "doze" => _ => Start("dozer", Doze),
            "sleep" => _ => Thread.Sleep(1),
            "crash" => Validate,
            "exit" => _ => Environment.Exit(0),
            _ => _ => Sell(),
        };
        for (int i = 0; i < count; i++) step(i);
    }

    static void Sell()
    {
        Orders.Log.Placed("Zoë", 100.25);
        Orders.Log.Placed("Ann", 100);
        Orders.Log.Placed("Ann", 19.99);
        Orders.Log.Refunded(250, true);
        Orders.Log.Write("Shipped", new { to = new { city = "Oslo" }, total = 7L });
    }

    static void Main(string[] args)
    {
        GC.KeepAlive(Orders.Log);
        foreach (string word in args) Do(word);
        Console.WriteLine("ready");
        while (Console.ReadLine() is string line)
        {
            Do(line);
            Console.WriteLine($"done {line}");
        }
    }
}
