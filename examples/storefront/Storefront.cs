// A small shop with six everyday bugs, which docs/tutorial-dotnet.md finds.
using System;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using System.Net.Http;
using System.Threading;
using System.Threading.Tasks;
using Microsoft.AspNetCore.Builder;
using Microsoft.Extensions.Configuration;
using Microsoft.Extensions.DependencyInjection;
using Microsoft.Extensions.Logging;

namespace Storefront;

static class Program
{
    static int Main(string[] args)
    {
        try
        {
            Build(args).Run();
            return 0;
        }
        catch (Exception)
        {
            Console.Error.WriteLine("The service could not start.");
            return 1;
        }
    }

    static WebApplication Build(string[] args)
    {
        WebApplicationBuilder builder = WebApplication.CreateBuilder(args);
        builder.Logging.ClearProviders();
        builder.Services.AddSingleton<Catalog>().AddSingleton<Inventory>().AddSingleton<Prices>();
        builder.Services.AddScoped<Cart>();
        builder.Services.AddHttpClient<Payments>(client =>
            client.BaseAddress = new Uri(builder.Configuration["Payments"] ?? "http://127.0.0.1:5081"));

        WebApplication app = builder.Build();
        app.Services.GetRequiredService<Catalog>();
        app.MapGet("/health", () => "ok");
        app.MapGet("/search", (string q, Catalog catalog) => catalog.Search(q));
        app.MapGet("/price/{id}", (int id, Prices prices) => prices.InEuros(id));
        app.MapPost("/cart/{id}", (int id, Cart cart) => cart.Add(id));
        app.MapPost("/move/{from}/{to}", (string from, string to, Inventory stock) => stock.Move(from, to));
        app.MapPost("/checkout", async (Payments payments) => await payments.ChargeAsync(25));
        app.Lifetime.ApplicationStarted.Register(() => Console.WriteLine($"Listening on {app.Urls.First()}"));
        return app;
    }
}

record Product(int Id, string Name);

sealed class Catalog
{
    readonly List<Product> products;

    public Catalog(IConfiguration settings)
    {
        string[] kinds = settings["Catalog"] is string path
            ? File.ReadAllLines(path)
            : ["kettle", "lantern", "hammock", "compass"];
        products = Enumerable.Range(0, 20_000)
            .Select(id => new Product(id, $"{kinds[id % kinds.Length]} model {id}"))
            .ToList();
    }

    public List<Product> Search(string query) =>
        products.OrderBy(product => Spelling.Distance(query, product.Name)).Take(5).ToList();
}

static class Spelling
{
    public static int Distance(string typed, string name)
    {
        int[,] costs = new int[typed.Length + 1, name.Length + 1];
        for (int i = 0; i <= typed.Length; i++)
            for (int j = 0; j <= name.Length; j++)
                costs[i, j] = i == 0 || j == 0 ? i + j : Math.Min(
                    Math.Min(costs[i - 1, j], costs[i, j - 1]) + 1,
                    costs[i - 1, j - 1] + (typed[i - 1] == name[j - 1] ? 0 : 1));
        return costs[typed.Length, name.Length];
    }
}

sealed class Warehouse(string name)
{
    public string Name { get; } = name;
    public int Stock { get; set; } = 1000;
}

sealed class Inventory
{
    readonly Dictionary<string, Warehouse> warehouses =
        new[] { "north", "south" }.ToDictionary(name => name, name => new Warehouse(name));

    public int Move(string from, string to)
    {
        (Warehouse source, Warehouse target) = (warehouses[from], warehouses[to]);
        lock (source)
        {
            source.Stock--;
            Thread.Sleep(200); // Stands for writing the ledger.
            lock (target)
                return ++target.Stock;
        }
    }
}

sealed class Prices
{
    public event Action<int>? Changed;

    public void Change(int id) => Changed?.Invoke(id);

    public decimal InEuros(int id) => id * FetchRateAsync().Result;

    static async Task<decimal> FetchRateAsync()
    {
        await Task.Delay(2000); // Stands for a slow service.
        return 0.92m;
    }
}

sealed class Cart
{
    readonly List<int> items = [];
    readonly byte[] preview = new byte[20_000];

    public Cart(Prices prices) => prices.Changed += Reprice;

    public int Add(int id)
    {
        items.Add(id);
        return items.Count;
    }

    void Reprice(int id) => preview[0] = (byte)items.IndexOf(id);
}

sealed class Payments(HttpClient client)
{
    public async Task<string> ChargeAsync(int amount)
    {
        for (int attempt = 1; attempt <= 3; attempt++)
        {
            try
            {
                return await client.GetStringAsync($"/charge?amount={amount}");
            }
            catch (HttpRequestException)
            {
                await Task.Delay(100 * attempt);
            }
        }
        return "Please try again later.";
    }
}
