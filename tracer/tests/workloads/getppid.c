// getppid CALLS [THREADS]: each thread makes CALLS back-to-back getppid syscalls. The kernel
// ignores their arguments, so the first is free to carry the call's number, counted from 0 across
// all threads; a raw_syscalls:sys_enter probe sees it as args.args[0].

#include <pthread.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static long calls;

static void *call_repeatedly(void *thread) {
    for (long call = 0; call < calls; call++)
        syscall(SYS_getppid, (long)thread * calls + call);
    return NULL;
}

int main(int argc, char **argv) {
    calls = argc > 1 ? atol(argv[1]) : 1;
    long count = argc > 2 ? atol(argv[2]) : 1;
    pthread_t threads[count];
    for (long thread = 1; thread < count; thread++)
        pthread_create(&threads[thread], NULL, call_repeatedly, (void *)thread);
    call_repeatedly(0);
    for (long thread = 1; thread < count; thread++)
        pthread_join(threads[thread], NULL);
}
