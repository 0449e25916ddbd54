// split MS: uses MS milliseconds of CPU time, three quarters under major and the rest under minor.
// With no argument, it goes on until it is killed, and prints a dot for each 100 ms.
//
// build: -g -O2 -fno-optimize-sibling-calls

#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static long cpu_microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

__attribute__((always_inline)) static inline void spin(void) {
    for (volatile int turn = 0; turn < 50000; turn++)
        ;
}

__attribute__((noipa)) static void burn(long microseconds) {
    long end = cpu_microseconds() + microseconds;
    while (cpu_microseconds() < end)
        spin();
}

__attribute__((noipa)) static void major(long quarter) { burn(3 * quarter); }

__attribute__((noipa)) static void minor(long quarter) { burn(quarter); }

int main(int argc, char **argv) {
    long quarter = (argc > 1 ? atol(argv[1]) : 100) * 1000 / 4;
    do {
        major(quarter);
        minor(quarter);
    } while (argc < 2 && write(1, ".", 1) == 1);
}
