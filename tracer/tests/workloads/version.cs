// Prints the major version of the runtime.
System.Console.WriteLine(System.Environment.Version.Major);
