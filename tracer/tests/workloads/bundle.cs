// bundle SDK HOST RUNTIME DLL FOLDER: makes a self-contained single-file program, with the SDK's own
// bundler. `dotnet publish` would fetch the runtime as a package.
using System;
using System.Collections;
using System.Collections.Generic;
using System.IO;
using System.Linq;
using System.Reflection;

static class Bundle
{
    static object?[] Filled(MethodBase method, params object[] first) =>
        [.. first, .. method.GetParameters().Skip(first.Length).Select(it => it.DefaultValue)];

    static void Main(string[] args)
    {
        (string sdk, string host, string runtime, string dll, string folder) = (args[0], args[1], args[2], args[3], args[4]);
        Assembly model = Assembly.LoadFrom(Path.Join(sdk, "Microsoft.NET.HostModel.dll"));
        Type Named(string name) => model.GetType($"Microsoft.NET.HostModel.{name}", true)!;
        string name = Path.GetFileNameWithoutExtension(dll), launcher = Path.Join(folder, "launcher");
        MethodInfo create = Named("AppHost.HostWriter").GetMethod("CreateAppHost")!;
        create.Invoke(null, Filled(create, host, launcher, $"{name}.dll"));

        string settings = Path.Join(folder, "settings");
        File.WriteAllText(settings, """{"runtimeOptions":{"configProperties":{"System.Globalization.Invariant":true}}}""");
        IEnumerable<(string, string)> assemblies =
            Directory.GetFiles(runtime, "*.dll").Append(dll).Select(path => (path, Path.GetFileName(path)));
        IList files = (IList)Activator.CreateInstance(typeof(List<>).MakeGenericType(Named("Bundle.FileSpec")))!;
        foreach ((string from, string to) in assemblies.Append((launcher, name)).Append((settings, $"{name}.runtimeconfig.json")))
            files.Add(Activator.CreateInstance(Named("Bundle.FileSpec"), from, to));
        ConstructorInfo bundler = Named("Bundle.Bundler").GetConstructors().Single();
        object made = bundler.Invoke(Filled(bundler, name, folder));
        made.GetType().GetMethod("GenerateBundle")!.Invoke(made, [files]);
        File.Delete(launcher);
        File.Delete(settings);
    }
}
