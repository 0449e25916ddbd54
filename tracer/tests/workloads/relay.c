// relay COMMAND...: uses 300 ms of CPU time in threads that each live for a moment. Then a thread
// that is not the first executes the command.
//
// build: -O2 -pthread

#include <pthread.h>
#include <time.h>
#include <unistd.h>

static void *brief(void *unused) {
    for (volatile int turn = 0; turn < 200000; turn++)
        ;
    return unused;
}

static void *execute(void *words) {
    execvp(*(char **)words, words);
    _exit(127);
}

int main(int argc, char **argv) {
    pthread_t thread;
    while (clock() < CLOCKS_PER_SEC * 3 / 10 && !pthread_create(&thread, NULL, brief, NULL))
        pthread_join(thread, NULL);
    pthread_create(&thread, NULL, execute, argv + 1);
    pause();
}
