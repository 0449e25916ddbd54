// errands FOLDER: known syscalls, calls, children, signals and sleeps, for D's one-liners.
//
// build: -O1 -fno-builtin -pthread

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))

KEPT long inner(long number) { return number * 2; }
KEPT long outer(long number) { return inner(number) + 1; }

// Uses 30 ms of CPU time.
KEPT void spin(void) {
    for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC * 3 / 100;)
        for (volatile int round = 0; round < 100000; round++) {}
}

KEPT void nap(void) {
    for (int round = 0; round < 3; round++)
        usleep(20000);
}

static void on_signal(int number) { (void)number; }

static void *renamed(void *unused) {
    prctl(PR_SET_NAME, "helper");
    syscall(SYS_getppid);
    return unused;
}

int main(int argc, char **argv) {
    static char buffer[4096];
    if (argc != 2 || chdir(argv[1]) != 0)
        return 1;
    int file = open("notes", O_CREAT | O_RDWR | O_TRUNC, 0600);
    for (int size = 100; size <= 400; size += 100)
        if (write(file, buffer, size) != size)
            return 1;
    if (open("absent", O_RDONLY) != -1 || errno != ENOENT)
        return 1;
    for (int size = 1001; size <= 1005; size++)
        free(malloc(size));
    outer(20);

    signal(SIGUSR1, on_signal);
    signal(SIGUSR2, SIG_IGN);
    kill(getpid(), SIGUSR1);
    kill(getpid(), SIGUSR2);

    pthread_t thread;
    pthread_create(&thread, NULL, renamed, NULL);
    pthread_join(thread, NULL);
    if (fork() == 0) {
        execl("/absent", "absent", NULL);
        execl("/bin/true", "true", "one", "two", NULL);
    }
    wait(NULL);
    if (fork() == 0)
        raise(SIGKILL);
    wait(NULL);
    spin();
    nap();
}
