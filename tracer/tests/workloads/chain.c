// chain MODE COUNT [ARGUMENT...]: calls getppid COUNT times from a known chain of functions.
// build: -O2 -fomit-frame-pointer
// build fp: -O1 -fno-omit-frame-pointer -Wl,-z,now
// build notables: -O1 -g0 -fno-omit-frame-pointer -fno-asynchronous-unwind-tables
// build stripped: -O2 -fomit-frame-pointer -s
// build static: -O2 -fomit-frame-pointer -static -DSTATIC
#define _GNU_SOURCE
#include <alloca.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))
// Keeps the call before it from becoming a jump.
#define STAY() __asm__ volatile("")

static long count;
long a_variable;

FRAME long inner(void) { getppid(); STAY(); return 7; }
FRAME void middle(void) { inner(); STAY(); }
FRAME void outer(void) { for (long i = 0; i < count; i++) middle(); STAY(); }

static inline __attribute__((always_inline)) void folded_in(void) { outer(); STAY(); }
FRAME void host(void) { folded_in(); STAY(); }

FRAME void descend(long depth) {
    volatile char room[100];
    room[0] = 0;
    if (depth > 1) descend(depth - 1); else outer();
    (void)room[0];
}

// Most of the buffer's pages are never touched.
FRAME void roomy(void) {
    volatile char room[300000];
    room[0] = 0;
    outer();
    (void)room[0];
}

FRAME void sized(long bytes) {
    volatile char *room = alloca(bytes);
    room[0] = 0;
    middle();
    STAY();
}

// The bits of `path` choose among stacks that all have one depth.
FRAME void right(long path, long depth);
FRAME void left(long path, long depth) {
    if (depth) (path & 1 ? right : left)(path >> 1, depth - 1); else inner();
    STAY();
}
FRAME void right(long path, long depth) {
    if (depth) (path & 1 ? right : left)(path >> 1, depth - 1); else inner();
    STAY();
}

// Leaves words that look like return addresses in its frame, and different ones each time.
FRAME void littered(long round) {
    volatile long litter = (long)getppid + round;
    middle();
    (void)litter;
}

FRAME void handler(int number) { outer(); STAY(); }
FRAME void interrupted(int flags) {
    static char stack[1 << 16];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
    raise(SIGUSR1);
    STAY();
}

FRAME void *worker(void *unused) { outer(); STAY(); return NULL; }
FRAME int compare(const void *a, const void *b) { outer(); STAY(); return 0; }
FRAME void coroutine(void) { outer(); STAY(); }

// The vDSO asks the kernel for this clock.
FRAME void ask_time(void) {
    struct timespec now;
    for (long i = 0; i < count; i++) clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
}

// Spends `count` milliseconds in short calls to libc and the vDSO.
FRAME void spin(void) {
    struct timespec now;
    while (clock() < count * (CLOCKS_PER_SEC / 1000)) {
        for (int i = 0; i < 1000; i++) {
            void *volatile block = malloc(i);
            free(block);
            clock_gettime(CLOCK_MONOTONIC, &now);
        }
    }
}

// Runs machine code that keeps a frame pointer and calls `outer`, and lists it for perf.
FRAME void run_generated(void) {
#ifdef __aarch64__
    const unsigned code[] = {0xa9bf7bfd, 0x910003fd, 0xd63f0000, 0xa8c17bfd, 0xd65f03c0};
#else
    const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
#endif
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, code, sizeof code);
    mprotect(page, 4096, PROT_READ | PROT_EXEC);
    char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "a");
    fprintf(map, "%lx %zx generated code\n", (long)page, sizeof code);
    fclose(map);
    ((void (*)(void (*)(void)))page)(outer);
    STAY();
}

#ifndef STATIC
FRAME void load(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    usleep(100000); // A tracer takes a moment to hear that code was replaced.
    ((void (*)(void (*)(void)))dlsym(library, "plugin"))(outer);
    dlclose(library);
}
#endif

// Says that it has got this far, and waits for a line.
static void pause_here(void) {
    puts("paused");
    fflush(stdout);
    getchar();
}

int main(int argc, char **argv) {
#define MODE(name) if (!strcmp(argv[1], name))
    count = atol(argv[2]);
    MODE("plain") outer();
    MODE("inlined") host();
    MODE("deep") descend(atol(argv[3]));
    MODE("roomy") roomy();
    MODE("alloca") for (long i = 0; i < count; i++) sized(16 + i % 50 * 16);
    MODE("paths") for (long i = 0; i < count; i++) left(i, atol(argv[3]));
    MODE("litter") for (long i = 0; i < count; i++) littered(i);
    MODE("signal") interrupted(0);
    MODE("altstack") interrupted(SA_ONSTACK);
    MODE("qsort") qsort((int[]){1, 2}, 2, sizeof(int), compare);
    MODE("vdso") ask_time();
    MODE("spin") spin();
    MODE("generated") run_generated();
    MODE("threads") {
        pthread_t threads[4];
        for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, worker, NULL);
        for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    }
    MODE("coroutine") {
        static ucontext_t caller, callee;
        getcontext(&callee);
        callee.uc_stack = (stack_t){.ss_sp = malloc(1 << 16), .ss_size = 1 << 16};
        callee.uc_link = &caller;
        makecontext(&callee, coroutine, 0);
        swapcontext(&caller, &callee);
    }
    MODE("fork") {
        if (fork() == 0) outer(); else wait(NULL);
    }
    MODE("exec") {
        host();
        execv(argv[3], argv + 3);
    }
    MODE("paused") {
        pause_here();
        outer();
        if (argc > 3) pause_here();
    }
#ifndef STATIC
    MODE("dlopen") for (int i = 3; i < argc; i++) load(argv[i]);
#endif
    return 0;
}
