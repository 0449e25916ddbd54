// churn: for each byte of input, drops a method and makes another of the same shape. Each looks 300
// times for a file named after it.
using System;
using System.Reflection.Emit;

static class Churn {
    static void Run(string name) {
        var method = new DynamicMethod(name, typeof(int), [typeof(string)]);
        var code = method.GetILGenerator();
        code.Emit(OpCodes.Ldarg_0);
        code.Emit(OpCodes.Call, typeof(System.IO.Path).GetMethod("Exists")!);
        code.Emit(OpCodes.Not);
        code.Emit(OpCodes.Ret);
        var made = method.CreateDelegate<Func<string, int>>();
        for (int call = 0; call < 300; call++) made("/" + name);
    }

    static void Main() {
        for (int i = 0; Console.Read() >= 0; i++) {
            GC.Collect();
            GC.WaitForPendingFinalizers();
            Run($"made{1000 + i}");
        }
    }
}
