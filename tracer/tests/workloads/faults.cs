// Plants faults whose right answers are known, prints "ready" and waits for standard input to end.
// An argument chooses other work: `rare` faults, `healthy`, `crash`, or a number of objects to hold.
using System;
using System.Collections.Concurrent;
using System.Collections.Generic;
using System.Linq;
using System.Net;
using System.Net.Sockets;
using System.Reflection;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Threading;
using System.Threading.Tasks;
using static System.Runtime.CompilerServices.MethodImplOptions;

namespace Planted;

class Entry(int id) { public int Id = id; public byte[] Payload = new byte[1000]; }
class Link(Link? next) { public Link? Next = next; }
class Account; class Ledger; class Thin; class Gate; class Garbage;
class PerThread; class Attached; class InStruct; class Handled; class InGeneric;
class Generic<T> { public static T? Shared; [ThreadStatic] public static T? Mine; }
enum Phase { Closed, Open }
struct Pair { public long Number; public InStruct? Value; }
class Session(int id) { public int Id { get; } = id; public string User = "ann\u001b[2J"; public Phase Phase = Phase.Open; }
class Connection(int id) { public Session Session = new(id); public Pair[] Pairs = [new() { Number = -5 }, new() { Number = 6, Value = new() }]; }
class Request(int id) { public Connection Connection = new(id); }
class Stubborn { ~Stubborn() { Program.IsFinalizing = true; Thread.Sleep(-1); } }
class Job : IThreadPoolWorkItem { public void Execute() { } }

/// Runs nothing, as a UI thread's context does while that thread waits.
class OneThread : SynchronizationContext
{
    readonly ConcurrentQueue<object?> posted = new();
    public override void Post(SendOrPostCallback callback, object? state) => posted.Enqueue(state);
}

static class Program
{
    static readonly List<Entry> Cache = [];
    static readonly ConditionalWeakTable<object, Attached> Notes = new();
    static readonly Connection Spare = new(99);
    static readonly TaskCompletionSource Never = new();
    static readonly List<object> Kept = [];
    public static volatile bool IsFinalizing;
    [ThreadStatic] static PerThread? mine;

    static void Main(string[] arguments)
    {
        if (arguments is []) Plant();
        else if (arguments is ["rare"]) PlantRare();
        else if (arguments is ["crash"]) Fail();
        else if (int.TryParse(arguments[0], out int count)) Hold(count);
        else Task.WhenAll(Task.Delay(1), Task.Run(() => { lock (Kept) Kept.Add(new()); })).Wait();
        Console.WriteLine("ready");
        Console.In.ReadToEnd();
    }

    static void Hold(int count)
    {
        for (int i = 0; i < count / 1000; i++)
        {
            Link? head = null;
            for (int j = 0; j < 1000; j++) head = new(head);
            Kept.Add(head!);
        }
    }

    static void Plant()
    {
        for (int i = 0; i < 12345; i++) Cache.Add(new(i));
        Notes.Add(Cache, new());
        mine = new();
        (Generic<InGeneric>.Shared, Generic<InGeneric>.Mine) = (new(), new());
        for (int i = 0; i < 300; i++) Emit(i, AssemblyBuilderAccess.Run);
        for (int i = 0; i < 7; i++) Kept.Add(Outer(i));

        Account account = new(); Ledger ledger = new(); Barrier both = new(2);
        Start("debit", () => Transfer(account, ledger, both));
        Start("credit", () => Transfer(ledger, account, both));
        Await(() => both.CurrentPhaseNumber == 1);
        Start("audit", () => Enter(account));
        Start("thin", () => HoldThin(new()));

        // System.Threading.Lock came with .NET 9.
        ReaderWriterLockSlim table = new(); Barrier pair = new(2);
        object modern = Activator.CreateInstance(Type.GetType("System.Threading.Lock") ?? typeof(object))!;
        Action enter = modern.GetType().GetMethod("Enter")?.CreateDelegate<Action>(modern) ?? (() => Monitor.Enter(modern));
        Start("writer", () => { table.EnterWriteLock(); pair.SignalAndWait(); enter(); });
        Start("reader", () => { enter(); pair.SignalAndWait(); table.EnterReadLock(); });

        Gate gate = new(); TcpListener server = new(IPAddress.Loopback, 0);
        server.Start();
        Kept.Add(server);
        Socket socket = new(SocketType.Stream, ProtocolType.Tcp);
        socket.Connect(server.LocalEndpoint);
        ManualResetEventSlim holding = new();
        Start("query", () => Query(gate, socket, new(4711), holding));
        holding.Wait();
        Start("queued", () => Enter(gate));

        Start("window", () => { SynchronizationContext.SetSynchronizationContext(new OneThread()); Render().Wait(); });
        Start("handler", () => { try { Fail(); } catch (Exception) { Thread.Sleep(-1); } });

        ThreadPool.SetMinThreads(4, 4);
        if (!ThreadPool.SetMaxThreads(4, 4)) throw new("set DOTNET_PROCESSOR_COUNT to 4 or less");
        List<Thread> workers = [];
        for (int i = 0; i < 4; i++) ThreadPool.QueueUserWorkItem(_ => { lock (workers) workers.Add(Thread.CurrentThread); Fetch().Wait(); });
        Await(() => { lock (workers) return workers.Count == 4; });
        Kept.AddRange(workers);
        for (int i = 0; i < 50; i++) ThreadPool.UnsafeQueueUserWorkItem(new Job(), false);
        for (int i = 0; i < 3; i++) Task.Run(Fail);

        Settle();
        GC.Collect();
        Drop<Garbage>();
    }

    static void PlantRare()
    {
        Gate gate = new();
        Thread careless = new(() => Monitor.Enter(gate));
        careless.Start();
        careless.Join();
        Start("orphan", () => Enter(gate));

        ReaderWriterLockSlim table = new(); Barrier pair = new(2);
        Start("reader", () => { table.EnterReadLock(); pair.SignalAndWait(); Synchronized(() => { }); });
        Start("writer", () => Synchronized(() => { lock (new Thin()) { pair.SignalAndWait(); table.EnterWriteLock(); } }));
        Await(() => table.WaitingWriteCount == 1);

        Kept.Add(Consume());
        TaskCompletionSource<Task> itself = new();
        itself.SetResult(Circle(itself.Task));
        Kept.Add(itself);
        Kept.Add(Activator.CreateInstance(Emit(0, AssemblyBuilderAccess.RunAndCollect))!);
        for (int i = 0; i < 5; i++) Drop<Stubborn>();
        GC.Collect();
        Await(() => IsFinalizing);
        Settle();
    }

    /// Every thread but the one in the socket call says when it has stopped spinning.
    static void Settle()
    {
        Await(() => Kept.OfType<Thread>().All(it => it.Name == "query" || it.ThreadState.HasFlag(ThreadState.WaitSleepJoin)));
        Await(() => System.IO.Directory.GetDirectories("/proc/self/task").Count(IsRunning) == 1);
    }

    static bool IsRunning(string task) { try { return !System.IO.File.ReadAllText(task + "/stat").Contains(") S "); } catch (System.IO.IOException) { return false; } }
    static void Await(Func<bool> condition) { while (!condition()) Thread.Sleep(5); }
    static void Start(string name, ThreadStart body) { Thread thread = new(() => { Handle(); body(); }) { Name = name, IsBackground = true }; Kept.Add(thread); thread.Start(); }

    [MethodImpl(NoInlining)] static void Drop<T>() where T : new() => GC.KeepAlive(new T());
    [MethodImpl(MethodImplOptions.Synchronized)] static void Synchronized(Action body) => body();
    [MethodImpl(NoInlining)] static void Handle() => System.Runtime.InteropServices.GCHandle.Alloc(new Handled());
    [MethodImpl(NoInlining)] static void Enter(object target) { lock (target) { } }
    [MethodImpl(NoInlining)] static void HoldThin(Thin thin) { lock (thin) lock (thin) Thread.Sleep(-1); }

    [MethodImpl(NoInlining)]
    static void Transfer(object from, object to, Barrier both)
    {
        lock (from)
        {
            both.SignalAndWait();
            lock (to) { } // deadlock
        }
    }

    [MethodImpl(NoInlining)]
    static void Query(Gate gate, Socket socket, Request request, ManualResetEventSlim holding)
    {
        lock (gate) { holding.Set(); socket.Receive(new byte[1]); }
        GC.KeepAlive(request);
    }

    [MethodImpl(NoInlining)]
    static void Fail()
    {
        try { throw new FormatException("inner cause"); }
        catch (Exception cause) { throw new InvalidOperationException("planted failure", cause); }
    }

    static Type Emit(int number, AssemblyBuilderAccess access)
    {
        AssemblyBuilder assembly = AssemblyBuilder.DefineDynamicAssembly(new($"Serializer{number}"), access);
        return assembly.DefineDynamicModule("main").DefineType("Generated", TypeAttributes.Public).CreateType();
    }

    static async Task Outer(int order) { await Middle(); GC.KeepAlive(order); }
    static async Task Middle() { await Task.CompletedTask; await Inner(); }
    static async ValueTask Inner() { await Task.CompletedTask; await Task.CompletedTask; await Never.Task; }
    static async Task Fetch() => await Never.Task;
    static async Task Render() => await Load();
    static async Task Load() => await Task.Yield();
    static async Task Circle(Task<Task> itself) => await await itself;
    static async Task Consume() { await foreach (int item in Produce()) GC.KeepAlive(item); }
    static async IAsyncEnumerable<int> Produce() { yield return await Pooled(); }
    [AsyncMethodBuilder(typeof(PoolingAsyncValueTaskMethodBuilder<>))]
    static async ValueTask<int> Pooled() { await Never.Task; return 1; }
}
