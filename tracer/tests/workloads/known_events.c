// Causes events whose numbers are known: known_events SUBJECT [COUNT]
// build: -O1 -pthread
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>
#pragma GCC diagnostic ignored "-Wunused-result"

void *worker(void *unused) { return unused; }

static void start_many(const char *self, int count) {
    for (int i = 0; i < count; i++) {
        char number[16];
        pid_t child;
        snprintf(number, sizeof number, "%d", i);
        posix_spawn(&child, self, NULL, NULL, (char *[]){"x", "nothing", number, "a b", NULL}, NULL);
        if (i >= 4) wait(NULL);
    }
    while (wait(NULL) > 0) {}
}

static void use_files(void) {
    char block[1024] = {0};
    struct stat status;
    int file = open("data", O_RDWR | O_CREAT | O_TRUNC, 0600);
    open("missing\n\x1b[2J", O_RDONLY);
    for (int i = 0; i < 6; i++) write(file, block, sizeof block);
    for (int i = 0; i < 4; i++) pread(file, block, 512, 0);
    stat("data", &status);
    fstat(file, &status);
    lstat("absent", &status);
}

int main(int argc, char **argv) {
    const char *subject = argc > 1 ? argv[1] : "";
    int count = argc > 2 ? atoi(argv[2]) : 0;
    pthread_t thread;
    if (!strcmp(subject, "execs")) start_many(argv[0], count);
    if (!strcmp(subject, "files")) use_files();
    if (!strcmp(subject, "signals")) {
        signal(SIGUSR1, SIG_IGN);
        kill(getpid(), SIGUSR1);
        kill(0x7ffffff0, SIGTERM);
        syscall(SYS_tgkill, getpid(), getpid(), 0);
    }
    for (int i = 0; i < count; i++) {
        if (!strcmp(subject, "naps")) usleep(3000);
        if (!strcmp(subject, "failures")) chdir(i % 3 ? "/" : "/no/such");
        if (!strcmp(subject, "threads") && !pthread_create(&thread, NULL, worker, NULL)) pthread_join(thread, NULL);
    }
    if (!strcmp(subject, "memory")) {
        for (char *volatile block;;) memset(block = malloc(1 << 20), 1, 1 << 20);
    }
    return 0;
}
