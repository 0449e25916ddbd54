// chain SECONDS THREADS [SPINS]: each thread spends three quarters of its time under hot, and a
// quarter under cold. Between the two, it looks for a file. At the end it prints its rounds.
// The runtime keeps no record of inlining.
using System;
using System.Runtime.CompilerServices;

static class Chain {
    static long sink, spins = 100_000;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static long spin(long count) {
        long x = sink;
        for (long i = 0; i < count; i++) x = x * 6364136223846793005L + (x >>> 29) + i;
        return x;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static long hot() {
        return spin(3 * spins) + 1;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static long cold() {
        return spin(spins) + 2;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void look() {
        sink += System.IO.File.Exists("/no-such-file") ? 1 : 0;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void middle() {
        sink = hot();
        look();
        sink = cold();
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void outer() {
        middle();
        sink++;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void main(long end) {
        long rounds = 0;
        for (; Environment.TickCount64 < end; rounds++) outer();
        Console.WriteLine(rounds);
    }

    static void Main(string[] args) {
        if (args.Length > 2) spins = long.Parse(args[2]);
        long end = Environment.TickCount64 + (long)(double.Parse(args[0]) * 1000);
        for (int i = 1; i < int.Parse(args[1]); i++) new System.Threading.Thread(() => main(end)).Start();
        Console.WriteLine("ready");
        main(end);
    }
}
