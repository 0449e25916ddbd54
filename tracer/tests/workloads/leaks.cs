// Plants a known heap. Each line of input adds that many orders to a static list.
using System;
using System.Collections.Generic;
using System.Runtime.CompilerServices;

namespace Shop;

// 24 bytes, and 128 with its receipt.
class Order { public byte[] Receipt = new byte[80]; }
class Link { public Link? Next; }
class Key { }
class Value { public byte[] Data = new byte[99_976]; }
class Garbage { }

static class Program
{
    static readonly List<Order> Orders = new();
    static readonly ConditionalWeakTable<Key, Value> Table = new();
    static Link? Chain;
    static Key? TheKey;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static WeakReference Plant()
    {
        for (int i = 0; i < 5000; i++) Chain = new Link { Next = Chain };
        Table.Add(TheKey = new Key(), new Value());
        return new WeakReference(new Garbage());
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Add(int count)
    {
        for (int i = 0; i < count; i++) Orders.Add(new Order());
    }

    static void Main()
    {
        var weak = Plant();
        while (Console.ReadLine() is string line)
        {
            Add(int.Parse(line));
            Console.WriteLine($"{Orders.Count} orders");
        }
        GC.KeepAlive(weak);
    }
}
