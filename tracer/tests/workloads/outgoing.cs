// A web server that calls itself. Each line of its input is a path to request, all at once.
using System;
using System.Linq;
using System.Net;
using System.Net.Http;
using System.Net.Sockets;
using System.Security.Cryptography;
using System.Security.Cryptography.X509Certificates;
using System.Text;
using System.Threading.Tasks;
using Microsoft.AspNetCore.Builder;
using Microsoft.AspNetCore.Hosting;

WebApplicationBuilder builder = WebApplication.CreateEmptyBuilder(new());
X509Certificate2 certificate = new CertificateRequest("CN=nobody", ECDsa.Create(), HashAlgorithmName.SHA256)
    .CreateSelfSigned(DateTimeOffset.Now.AddDays(-1), DateTimeOffset.Now.AddDays(1));
builder.WebHost.UseKestrel(kestrel =>
{
    kestrel.Listen(IPAddress.Loopback, 0);
    kestrel.Listen(IPAddress.Loopback, 0, port => port.UseHttps(certificate));
});
WebApplication app = builder.Build();

// It has a port, and does not listen.
using Socket closed = new(AddressFamily.InterNetwork, SocketType.Stream, ProtocolType.Tcp);
closed.Bind(new IPEndPoint(IPAddress.Loopback, 0));

async Task Call(string url, bool trusts)
{
    SocketsHttpHandler handler = new() { UseProxy = false };
    handler.SslOptions.RemoteCertificateValidationCallback = (_, _, _, _) => trusts;
    using HttpClient client = new(handler);
    await client.GetAsync(url);
}

((IApplicationBuilder)app).Run(context => context.Request.Path.Value switch
{
    "/plain" => Call($"{app.Urls.First()}/slow", true),
    "/secure" => Call($"{app.Urls.Last()}/slow", true),
    "/untrusted" => Call($"{app.Urls.Last()}/slow", false),
    "/refused" => Call($"http://{closed.LocalEndPoint}/", true),
    "/resolve" => Dns.GetHostAddressesAsync("localhost"),
    _ => Task.Delay(50),
});
await app.StartAsync();
Console.WriteLine("ready");

// With no HttpClient, which would be traced too.
async Task Request(string path)
{
    using TcpClient client = new(AddressFamily.InterNetwork);
    await client.ConnectAsync(IPAddress.Loopback, new Uri(app.Urls.First()).Port);
    await client.GetStream().WriteAsync(Encoding.ASCII.GetBytes($"GET {path} HTTP/1.0\r\n\r\n"));
    await client.GetStream().CopyToAsync(System.IO.Stream.Null);
}

while (Console.ReadLine() is string line)
{
    await Task.WhenAll(line.Split(' ').Select(Request));
    Console.WriteLine("done");
}
await app.StopAsync();
