// Times syscalls on demand. For each line "NAME BATCHES" on standard input it makes that many
// batches of back-to-back calls, and prints the median batch's nanoseconds per call, and the
// number of calls.
//
// The calls are made inline and from a few frames down, so that a walk of the frame pointers gives
// the right stack. NAME is getppid, getuid, openat (of a missing file) or switch, which hands the
// CPU to a second thread through a pipe, and has it handed back: two context switches. It can
// also be one of events.h, whose batches are smaller.

#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { BATCH = 5000, DEPTH = 8 };

static int there[2], back[2];
static char missing[] = "/nonexistent/benchmark/of/sonde.txt";

static inline __attribute__((always_inline)) long call(long number, long a, long b, long c) {
#ifdef __x86_64__
    __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
    return number;
#else
    return syscall(number, a, b, c);
#endif
}

#include "events.h"

static void *hand_back(void *unused) {
    char byte;
    while (call(SYS_read, there[0], (long)&byte, 1) == 1)
        call(SYS_write, back[1], (long)&byte, 1);
    return unused;
}

static __attribute__((noinline)) void batch(long number, int depth) {
    char byte = 0;
    if (depth > 0) {
        batch(number, depth - 1);
    } else if (number == SYS_write) {
        for (int i = 0; i < BATCH; i += 2) {
            call(SYS_write, there[1], (long)&byte, 1);
            call(SYS_read, back[0], (long)&byte, 1);
        }
    } else {
        for (int i = 0; i < BATCH; i++)
            call(number, AT_FDCWD, (long)missing, O_RDONLY);
    }
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static int ascending(const void *a, const void *b) {
    return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

int main(void) {
    cpu_set_t here;
    CPU_ZERO(&here);
    CPU_SET(sched_getcpu(), &here);
    sched_setaffinity(0, sizeof here, &here);
    pthread_t partner;
    if (pipe(there) || pipe(back) || pthread_create(&partner, NULL, hand_back, NULL))
        return 1;

    char name[16];
    int batches;
    while (scanf("%15s %d", name, &batches) == 2) {
        long number = !strcmp(name, "getppid")  ? SYS_getppid
                      : !strcmp(name, "getuid") ? SYS_getuid
                      : !strcmp(name, "openat") ? SYS_openat
                                                : SYS_write;
        const struct event *event = find_event(name);
        double times[batches];
        for (int i = 0; i < batches; i++) {
            double start = now();
            for (int n = 0; event && n < event->per_batch; n++)
                event->cause();
            if (!event)
                batch(number, DEPTH);
            times[i] = now() - start;
        }
        qsort(times, batches, sizeof *times, ascending);
        int per_batch = event ? event->per_batch : BATCH;
        printf("%f %d\n", times[batches / 2] / per_batch, batches * per_batch);
        fflush(stdout);
    }
}
