// twists MODE: calls that end in odd ways, and processes that change parents.
//
//   calls     recursion, longjmp, two coroutines that end out of turn, and a tail call
//   threads   300 threads, each of which dies three calls deep
//   requests  two threads that each handle ten requests of three writes; numbers 3 and 7 fail
//   family    a child that is there from the start and, after a line of input, an orphaned
//             grandchild; they and this process call getppid 1, 10 and 100 times
//
// build: -O1 -g -pthread -foptimize-sibling-calls

#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define PROBED __attribute__((noipa))

static jmp_buf landing;
static ucontext_t home, coroutines[2];
static char stacks[2][1 << 16];
static volatile long sink;
static int null;

// Each twist_ function returns its first argument.
PROBED long twist_down(long depth, const char *label) {
    usleep(1000);
    if (depth > 1)
        sink = twist_down(depth - 1, label);
    return depth;
}

PROBED long twist_jump(long depth) {
    if (depth == 10)
        longjmp(landing, 1);
    if (depth != 13 || setjmp(landing) == 0)
        sink = twist_jump(depth - 1);
    return depth;
}

static void step_aside(long which) { swapcontext(&coroutines[which], &home); }
static void (*volatile yield)(long) = step_aside;

PROBED long twist_yield(long number) {
    yield(number - 20);
    return number;
}

PROBED long twist_last(long number) { return number - 1; }
PROBED long twist_tail(long number) { return twist_last(number + 1); }

static void coroutine(int which) { sink = twist_yield(20 + which); }

static void calls(void) {
    twist_down(4, "stairs");
    twist_jump(13);
    for (int which = 0; which < 2; which++) {
        getcontext(&coroutines[which]);
        coroutines[which].uc_stack = (stack_t){.ss_sp = stacks[which], .ss_size = sizeof *stacks};
        coroutines[which].uc_link = &home;
        makecontext(&coroutines[which], (void (*)(void))coroutine, 1, which);
        swapcontext(&home, &coroutines[which]);
    }
    for (int which = 0; which < 2; which++)
        swapcontext(&home, &coroutines[which]);
    twist_tail(30);
}

PROBED long perish(long depth) {
    getppid();
    if (depth == 1)
        syscall(SYS_exit, 0);
    sink = depth > 0 ? perish(depth - 1) : 0;
    return depth;
}

static void *doomed(void *unused) { return (void *)perish(3); }

PROBED int handle(long request) {
    for (int size = 1; size <= 3; size++) {
        sink = write(null, "abc", size);
        usleep(100);
    }
    return request % 10 == 3 || request % 10 == 7 ? -1 : 0;
}

static void *server(void *first) {
    for (long request = 0; request < 10; request++)
        handle((long)first + request);
    return NULL;
}

static void ask(int times) {
    while (times--)
        syscall(SYS_getppid);
}

static void family(void) {
    int go[2], done[2];
    char byte;
    if (pipe(go) || pipe(done))
        _exit(1);
    if (fork() == 0) {
        sink = read(go[0], &byte, 1);
        ask(1);
        _exit(0);
    }
    puts("ready");
    fflush(stdout);
    getchar();
    pid_t parent = fork();
    if (parent == 0) {
        if (fork() == 0) {
            sink = read(go[0], &byte, 1);
            ask(10);
        }
        _exit(0);
    }
    waitpid(parent, NULL, 0);
    sink = write(go[1], "go", 2);
    ask(100);
    close(done[1]);
    sink = read(done[0], &byte, 1);
}

int main(int argc, char **argv) {
    pthread_t threads[2];
    null = open("/dev/null", O_WRONLY);
    if (!strcmp(argv[1], "calls"))
        calls();
    if (!strcmp(argv[1], "family"))
        family();
    for (int i = 0; i < 300 && !strcmp(argv[1], "threads"); i++) {
        pthread_create(threads, NULL, doomed, NULL);
        pthread_join(threads[0], NULL);
    }
    if (!strcmp(argv[1], "requests")) {
        for (long i = 0; i < 2; i++)
            pthread_create(&threads[i], NULL, server, (void *)(10 * i));
        for (int i = 0; i < 2; i++)
            pthread_join(threads[i], NULL);
    }
}
