// crowd CALLS THREADS: the threads share one CPU, so they preempt each other. Thread n calls
// visit() CALLS times with a path of its own: "/n/" and then 100 + n times the letter x.
// build: -O2 -pthread

#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static long calls;

__attribute__((noipa)) void visit(const char *path, long thread) {
    __asm__ volatile("nop" : : "r"(path), "r"(thread) : "memory");
}

static void *visit_repeatedly(void *number) {
    long thread = (long)number;
    char path[512] = {0};
    memset(path + sprintf(path, "/%ld/", thread), 'x', 100 + thread);
    for (long call = 0; call < calls; call++)
        visit(path, thread);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 3)
        return 2;
    calls = atol(argv[1]);
    long count = atol(argv[2]);
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    pthread_t threads[count];
    for (long thread = 0; thread < count; thread++)
        pthread_create(&threads[thread], NULL, visit_repeatedly, (void *)thread);
    for (long thread = 0; thread < count; thread++)
        pthread_join(threads[thread], NULL);
}
