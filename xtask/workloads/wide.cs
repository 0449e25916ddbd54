// wide SCALE: a process with many of everything that a diagnostic tool walks, in proportion to
// SCALE. It prints "ready", makes a burst of events for each line of input, and ends with its input.
using System;
using System.Collections.Generic;
using System.Diagnostics.Metrics;
using System.Linq;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Threading;
using System.Threading.Tasks;

namespace Wide;

sealed class Pair<A, B>(object? next) { readonly object? next = next; }
sealed class Link(Link? next) { readonly Link? next = next; }
sealed class Entry(string name) { public readonly string Name = name; }
sealed class Gate { }

static class Program
{
    static readonly List<object> kept = [];
    static readonly TaskCompletionSource never = new();
    static readonly Meter meter = new("Wide");

    static void Main(string[] args)
    {
        int scale = int.Parse(args[0]);
        Types(1000 * scale);
        Data(50_000 * scale);
        Threads(30 * scale);
        kept.Add(Enumerable.Range(0, 1000 * scale).Select(_ => Awaits(never.Task)).ToList());
        kept.Add(Enumerable.Range(0, 1000 * scale).Aggregate(never.Task, (task, _) => Awaits(task)));
        ThreadPool.SetMinThreads(1, 1);
        ThreadPool.SetMaxThreads(1, 1);
        for (int i = 0; i < 2000 * scale; i++)
            Task.Run(() => never.Task.Wait());
        meter.CreateObservableGauge("depth", () => Enumerable.Range(0, 300 * scale)
            .Select(id => new Measurement<int>(id, new KeyValuePair<string, object?>("queue", id))));
        Action<Action>[] methods = Enumerable.Range(0, 500 * scale).Select(Method).ToArray();
        Console.WriteLine("ready");
        while (Console.ReadLine() != null)
        {
            foreach (Action<Action> method in methods)
                method(Busy);
            Console.WriteLine("done");
        }
    }

    // Each object has a type of its own, and holds the one before it in its hundred.
    static void Types(int count)
    {
        Type[] classes = typeof(object).Assembly.GetExportedTypes()
            .Where(type => type.IsClass && !type.IsAbstract && !type.IsGenericType).ToArray();
        for (int i = 0; i < count; i++)
        {
            Type pair = typeof(Pair<,>).MakeGenericType(classes[i % 300], classes[i / 300]);
            object made = Activator.CreateInstance(pair, i % 100 == 0 ? null : kept[^1])!;
            if (i % 100 == 0) kept.Add(made); else kept[^1] = made;
        }
    }

    static void Data(int count)
    {
        kept.Add(Enumerable.Range(0, count).ToDictionary(id => $"key {id}", id => new Entry($"name {id}")));
        kept.Add(Enumerable.Range(0, count).Aggregate(new Link(null), (next, _) => new Link(next)));
    }

    // Each thread holds a lock, and deep in its stack waits for that of the thread before.
    static void Threads(int count)
    {
        Gate[] gates = Enumerable.Range(0, count + 1).Select(_ => new Gate()).ToArray();
        Monitor.Enter(gates[0]);
        using SemaphoreSlim held = new(0);
        foreach (int i in Enumerable.Range(1, count))
        {
            void Wait() { lock (gates[i]) { held.Release(); Monitor.Enter(gates[i - 1]); } }
            new Thread(() => Descend(100 + i % 100, Wait), 256 << 10) { IsBackground = true }.Start();
            held.Wait();
        }
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static int Descend(int depth, Action last)
    {
        if (depth == 0) last();
        return depth == 0 ? 0 : Descend(depth - 1, last) + 1;
    }

    static async Task Awaits(Task task) => await task;

    static Action<Action> Method(int id)
    {
        DynamicMethod method = new($"Method{id}", null, [typeof(Action)]);
        ILGenerator code = method.GetILGenerator();
        code.Emit(OpCodes.Ldarg_0);
        code.Emit(OpCodes.Callvirt, typeof(Action).GetMethod("Invoke")!);
        code.Emit(OpCodes.Ret);
        return method.CreateDelegate<Action<Action>>();
    }

    static void Busy() => Descend(20, () =>
    {
        GC.KeepAlive(new byte[60_000]);
        try { throw new InvalidOperationException("planted"); } catch (InvalidOperationException) { }
    });
}
