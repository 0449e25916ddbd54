// emitter COUNT PAUSE: writes COUNT events, with PAUSE milliseconds between them.
using System;
using System.Diagnostics.Tracing;
using System.Threading;

[EventSource(Name = "Bench-Emitter")]
sealed class Emitter : EventSource
{
    [Event(1)] public void Tick(long number) => WriteEvent(1, number);

    static void Main(string[] args)
    {
        (long count, int pause) = (long.Parse(args[0]), int.Parse(args[1]));
        Emitter log = new();
        Console.Error.WriteLine("ready");
        for (long number = 0; number < count; number++)
        {
            log.Tick(number);
            if (pause > 0) Thread.Sleep(pause);
        }
    }
}
