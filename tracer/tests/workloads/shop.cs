// shop SECONDS: an ASP.NET Core service on loopback, and a client that keeps it busy.
using System;
using System.Linq;
using System.Net.Http;
using System.Threading.Tasks;
using Microsoft.AspNetCore.Builder;
using Microsoft.Extensions.Logging;

record Item(int Id, string Name);

static class Shop {
    static Item[] Search(int count) {
        var items = Enumerable.Range(0, count).Select(id => new Item(id, $"item {id * 7919 % 1000}"));
        return items.OrderBy(item => item.Name).Take(20).ToArray();
    }

    static async Task Main(string[] args) {
        var builder = WebApplication.CreateSlimBuilder();
        builder.Logging.ClearProviders();
        var app = builder.Build();
        app.Urls.Add("http://127.0.0.1:0");
        app.MapGet("/search/{count}", Search);
        await app.StartAsync();
        var client = new HttpClient(new SocketsHttpHandler { UseProxy = false });
        string url = app.Urls.First() + "/search/500";
        await client.GetStringAsync(url);
        Console.WriteLine("ready");
        long end = Environment.TickCount64 + (long)(double.Parse(args[0]) * 1000);
        while (Environment.TickCount64 < end) await client.GetStringAsync(url);
    }
}
