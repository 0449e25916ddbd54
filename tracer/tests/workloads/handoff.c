// handoff ROUNDS: a thread called "sleeper" waits ROUNDS times in await_work. Each time, the main
// thread lets 20 ms pass, moves it to another CPU and wakes it from hand_over. It prints the
// microseconds that it spent off the CPUs in await_work, by its own clocks.
//
// handoff hang: prints "ready" and blocks in stuck until standard input ends.
//
// build: -O2 -fno-optimize-sibling-calls

#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static int channel[2];

static long microseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

__attribute__((noipa)) static int await_work(long *off_cpu) {
    char work;
    *off_cpu -= microseconds(CLOCK_MONOTONIC) - microseconds(CLOCK_THREAD_CPUTIME_ID);
    int got = read(channel[0], &work, 1);
    *off_cpu += microseconds(CLOCK_MONOTONIC) - microseconds(CLOCK_THREAD_CPUTIME_ID);
    return got == 1 && work;
}

static void *sleeper(void *off_cpu) {
    pthread_setname_np(pthread_self(), "sleeper");
    while (await_work(off_cpu))
        ;
    return NULL;
}

__attribute__((noipa)) static void hand_over(char work) {
    if (write(channel[1], &work, 1) != 1)
        exit(1);
}

__attribute__((noipa)) static void stuck(void) {
    char byte;
    while (read(0, &byte, 1) > 0)
        ;
}

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "hang")) {
        puts("ready");
        fflush(stdout);
        stuck();
        return 0;
    }
    long off_cpu = 0;
    pthread_t thread;
    if (pipe(channel) || pthread_create(&thread, NULL, sleeper, &off_cpu))
        return 1;
    for (int left = argc > 1 ? atoi(argv[1]) : 1; left > 0; left--) {
        usleep(20000);
        cpu_set_t cpus;
        CPU_ZERO(&cpus);
        CPU_SET(left % sysconf(_SC_NPROCESSORS_ONLN), &cpus);
        pthread_setaffinity_np(thread, sizeof cpus, &cpus);
        hand_over(left > 1);
    }
    pthread_join(thread, NULL);
    fprintf(stderr, "off-CPU: %ld\n", off_cpu);
}
