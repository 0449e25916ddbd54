// chain SECONDS THREADS: each thread spends three quarters of its time under hot, and a quarter
// under cold. Between the two, it looks for a file.
class Chain {
    static volatile long sink;

    static long spin(long count) {
        long x = sink;
        for (long i = 0; i < count; i++) x = x * 6364136223846793005L + (x >>> 29) + i;
        return x;
    }

    static long hot() {
        return spin(300_000) + 1;
    }

    static long cold() {
        return spin(100_000) + 2;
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

    static void main(long end) {
        while (System.nanoTime() < end) outer();
    }

    public static void main(String[] args) {
        long end = System.nanoTime() + (long) (Double.parseDouble(args[0]) * 1e9);
        for (int i = 1; i < Integer.parseInt(args[1]); i++) new Thread(() -> main(end)).start();
        System.out.println("ready");
        main(end);
    }
}
