// chain SECONDS THREADS [SPINS]: each thread spends three quarters of its time under hot, and a
// quarter under cold. Between the two, it looks for a file. At the end it prints its rounds.
class Chain {
    static volatile long sink;
    static long spins = 100_000;

    static long spin(long count) {
        long x = sink;
        for (long i = 0; i < count; i++) x = x * 6364136223846793005L + (x >>> 29) + i;
        return x;
    }

    static long hot() {
        return spin(3 * spins) + 1;
    }

    static long cold() {
        return spin(spins) + 2;
    }

    static boolean look() {
        return new java.io.File("/no-such-file").exists();
    }

    static void middle() {
        sink = hot();
        look();
        sink = cold();
    }

    static void outer() {
        middle();
    }

    static void start(String[] args) {
        if (args.length > 2) spins = Long.parseLong(args[2]);
        for (int i = 1; i < Integer.parseInt(args[1]); i++) new Thread(() -> main(args[0])).start();
        System.out.println("ready");
    }

    public static void main(String... args) {
        if (args.length > 1) start(args);
        long rounds = 0, end = System.nanoTime() + (long) (Double.parseDouble(args[0]) * 1e9);
        for (; System.nanoTime() < end; rounds++) outer();
        System.out.println(rounds);
    }
}
