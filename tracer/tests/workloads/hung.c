// hung: prints "ready", and hangs. Two threads each hold the mutex that the other wants, one spins,
// and the first waits in epoll_wait, from a frame whose size is known only at run time. It exits
// with 0 when its input ends, and with 1 if that wait is interrupted.
//
// build: -g -O2 -pthread -fno-optimize-sibling-calls
// build fp: -O1 -pthread -fno-omit-frame-pointer -fno-optimize-sibling-calls

#define _GNU_SOURCE
#include <alloca.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/epoll.h>

#define FRAME __attribute__((noipa))

pthread_mutex_t knife = PTHREAD_MUTEX_INITIALIZER, spoon = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t all;

FRAME void dine(const char *name, pthread_mutex_t *first, pthread_mutex_t *second) {
    pthread_setname_np(pthread_self(), name);
    pthread_mutex_lock(first);
    pthread_barrier_wait(&all);
    pthread_mutex_lock(second);
}

FRAME void *left(void *unused) { return dine("left", &knife, &spoon), unused; }
FRAME void *right(void *unused) { return dine("right", &spoon, &knife), unused; }

FRAME void *spin(void *unused) {
    pthread_setname_np(pthread_self(), "\033[2Jspin");
    for (pthread_barrier_wait(&all);;)
        __asm__ volatile("");
}

FRAME int await_input(int poller, int count) {
    return epoll_wait(poller, alloca(count * sizeof(struct epoll_event)), count, -1) < 0;
}

int main(void) {
    pthread_t thread;
    pthread_barrier_init(&all, NULL, 4);
    pthread_create(&thread, NULL, left, NULL);
    pthread_create(&thread, NULL, right, NULL);
    pthread_create(&thread, NULL, spin, NULL);
    int poller = epoll_create1(0);
    epoll_ctl(poller, EPOLL_CTL_ADD, 0, &(struct epoll_event){.events = EPOLLIN});
    pthread_barrier_wait(&all);
    puts("ready");
    fflush(stdout);
    return await_input(poller, 64);
}
