// Uses locks in a known way: lock_games contend|orders|ordered|hang
// build: -O1 -pthread -fno-inline -fno-optimize-sibling-calls
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

pthread_mutex_t accounts = PTHREAD_MUTEX_INITIALIZER, journal = PTHREAD_MUTEX_INITIALIZER;
pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;
static volatile int turn, rounds, waiter_id, arrived;

// Until the thread sleeps on a futex, however slow the machine is.
static void await_sleep(int thread) {
    char path[64];
    snprintf(path, sizeof path, "/proc/self/task/%d/syscall", thread);
    for (long number = -1; number != SYS_futex; usleep(500)) {
        FILE *file = fopen(path, "r");
        if (fscanf(file, "%ld", &number) != 1) number = -1;
        fclose(file);
    }
}

void slow_holder(void) {
    pthread_mutex_lock(&accounts);
    turn++;
    await_sleep(waiter_id);
    usleep(20000);
    pthread_mutex_unlock(&accounts);
}

void patient_waiter(void) {
    pthread_mutex_lock(&accounts);
    pthread_mutex_unlock(&accounts);
}

static void *wait_five_times(void *unused) {
    waiter_id = syscall(SYS_gettid);
    for (; rounds < 5; rounds++) {
        while (turn == rounds) usleep(200);
        patient_waiter();
    }
    return unused;
}

void take_both(pthread_mutex_t *first, pthread_mutex_t *second, int meet) {
    pthread_mutex_lock(first);
    for (__sync_fetch_and_add(&arrived, meet); meet && arrived < 2;) usleep(200);
    pthread_mutex_lock(second);
    pthread_mutex_unlock(first);
    pthread_mutex_unlock(second);
}

void *audit(void *meet) {
    take_both(&journal, &accounts, meet != NULL);
    return NULL;
}

void transfer(int meet) { take_both(&accounts, &journal, meet); }

int main(int argc, char **argv) {
    pthread_t thread;
    if (argc < 2) return 2;
    if (!strcmp(argv[1], "contend")) {
        pthread_create(&thread, NULL, wait_five_times, NULL);
        while (!waiter_id) usleep(200);
        for (int round = 0; round < 5; round++) {
            slow_holder();
            while (rounds == round) usleep(200);
        }
        for (int i = 0; i < 7; i++) {
            pthread_rwlock_rdlock(&table);
            pthread_rwlock_unlock(&table);
        }
    } else if (!strcmp(argv[1], "ordered")) {
        transfer(0);
        transfer(0);
        return 0;
    } else {
        int meet = !strcmp(argv[1], "hang");
        if (!meet) transfer(0);
        pthread_create(&thread, NULL, audit, meet ? &meet : NULL);
        if (meet) transfer(1);
    }
    return pthread_join(thread, NULL);
}
