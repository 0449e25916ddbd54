// keys CALLS THREADS KEYS [STRETCH]: each thread makes CALLS back-to-back pread64 syscalls on the
// descriptor 9999, which is not open. The arguments only carry data to a probe:
//
//   pos    the call's number in its thread, from 0
//   count  a key: that number modulo KEYS
//   buf    the key in decimal, then STRETCH times (the key modulo 8) dots

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static long calls, keys, stretch;

static void *call_repeatedly(void *unused) {
    char text[32 + 7 * stretch];
    for (long call = 0; call < calls; call++) {
        long key = call % keys;
        if (stretch) {
            int digits = sprintf(text, "%ld", key);
            memset(text + digits, '.', stretch * (key % 8));
            text[digits + stretch * (key % 8)] = 0;
        }
        syscall(SYS_pread64, 9999, text, key, call);
    }
    return unused;
}

int main(int argc, char **argv) {
    calls = atol(argv[1]);
    long count = atol(argv[2]);
    keys = atol(argv[3]);
    stretch = argc > 4 ? atol(argv[4]) : 0;
    pthread_t threads[count];
    for (long thread = 1; thread < count; thread++)
        pthread_create(&threads[thread], NULL, call_repeatedly, NULL);
    call_repeatedly(NULL);
    for (long thread = 1; thread < count; thread++)
        pthread_join(threads[thread], NULL);
}
