// Four threads sleep for known times, moving between CPUs as they do. It prints the microseconds
// that they spent off the CPU inside known_wait, by their own clocks.

#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { THREADS = 4, TOTAL_MICROSECONDS = 2000000 };

static _Atomic long waited;

static long nanoseconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

__attribute__((noipa)) void known_wait(long microseconds) {
    long wall = nanoseconds(CLOCK_MONOTONIC), running = nanoseconds(CLOCK_THREAD_CPUTIME_ID);
    usleep(microseconds);
    running = nanoseconds(CLOCK_THREAD_CPUTIME_ID) - running;
    waited += nanoseconds(CLOCK_MONOTONIC) - wall - running;
}

static void *wait_repeatedly(void *microseconds) {
    for (long i = 0; i < TOTAL_MICROSECONDS / (long)microseconds; i++) {
        cpu_set_t next;
        CPU_ZERO(&next);
        CPU_SET(i % sysconf(_SC_NPROCESSORS_ONLN), &next);
        sched_setaffinity(0, sizeof next, &next);
        known_wait((long)microseconds);
    }
    return NULL;
}

int main(void) {
    const long lengths[THREADS] = {1000, 10000, 100000, 1000000};
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, wait_repeatedly, (void *)lengths[i]);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    fprintf(stderr, "waited: %ld\n", waited / 1000);
}
