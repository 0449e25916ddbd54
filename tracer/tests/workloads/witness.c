// witness: notices what a tracer does to it. Its threads sleep in calls that the kernel does not
// restart, and send each other signals. For each line of input it prints
// "signals lost: N, interrupted: N", once every thread has shown that it still runs.
//
// build: -O2 -pthread

#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <time.h>
#include <unistd.h>

enum { SLEEPER, WAITER, WORKER, SENDER, THREADS };

static pthread_t threads[THREADS];
static atomic_long rounds[THREADS], lost, interrupted;
static _Thread_local volatile sig_atomic_t is_received;

static void check(int result) { interrupted += result < 0 && errno == EINTR; }

static void receive(int number) { is_received = number; }

// Ignored signals come more often than its timeout, which must run out all the same.
static void sleeper(int poller) { check(epoll_wait(poller, &(struct epoll_event){}, 1, 20)); }

static void waiter(void) {
    sigset_t none;
    sigemptyset(&none);
    check(sigtimedwait(&none, NULL, &(struct timespec){0, 20000000}));
}

// It is often just about to sleep when it is seen to be running.
static void worker(int poller) {
    for (volatile int turn = 0; turn < 20000; turn++)
        ;
    check(epoll_pwait2(poller, &(struct epoll_event){}, 1, &(struct timespec){0, 100000}, NULL));
}

// A signal to the calling thread is handled before the call returns.
static void sender(void) {
    for (int turn = 0; turn < 20; turn++) {
        is_received = 0;
        raise(SIGUSR1);
        lost += !is_received;
    }
    pthread_kill(threads[SLEEPER], SIGWINCH);
    pthread_kill(threads[WAITER], SIGWINCH);
    usleep(500);
}

static void *run(void *argument) {
    long role = (long)argument;
    for (int poller = epoll_create1(0);; rounds[role]++)
        role == SLEEPER ? sleeper(poller) : role == WAITER ? waiter() : role == WORKER ? worker(poller) : sender();
}

int main(void) {
    signal(SIGUSR1, receive);
    for (long role = 0; role < THREADS; role++)
        pthread_create(&threads[role], NULL, run, (void *)role);
    for (char line[16]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        for (int role = 0; role < THREADS; role++)
            for (long before = rounds[role]; rounds[role] < before + 2;)
                usleep(1000);
        printf("signals lost: %ld, interrupted: %ld\n", (long)lost, (long)interrupted);
    }
}
