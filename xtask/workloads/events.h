// The events that the packaged tools trace, for syscalls.c. Each function causes one.

#include <arpa/inet.h>
#include <linux/futex.h>
#include <netdb.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

static void stat_missing(void) {
    struct stat status;
    fstatat(AT_FDCWD, missing, &status, 0);
}

static void signal_self(void) {
    static pid_t self;
    kill(self = self ?: getpid(), SIGURG);
}

static void start_child(char *program) {
    if (vfork() == 0) {
        if (program)
            execve(program, (char *[]){program, "first", "second", NULL}, NULL);
        _exit(0);
    }
    wait(NULL);
}

static void exit_child(void) { start_child(NULL); }
static void exec_child(void) { start_child("./nothing"); }

static void check_capability(void) { call(SYS_setgid, 0, 0, 0); }

static void take_turn(int own) {
    static _Atomic int turn;
    while (turn != own)
        syscall(SYS_futex, &turn, FUTEX_WAIT_PRIVATE, !own, NULL);
    turn = !own;
    syscall(SYS_futex, &turn, FUTEX_WAKE_PRIVATE, 1);
}

static void *take_other_turns(void *unused) {
    for (;;)
        take_turn(1);
    return unused;
}

// Each of two threads sleeps until the other wakes it.
static void wait_on_futex(void) {
    static pthread_t other;
    if (!other)
        pthread_create(&other, NULL, take_other_turns, NULL);
    take_turn(0);
}

static void allocate(void) {
    void *volatile block = malloc(64);
    free(block);
}

// A number needs no name server.
static void resolve(void) { gethostbyname("127.0.0.1"); }

__attribute__((noinline)) void empty_function(void) { __asm__ volatile(""); }

static void read_block(int *file, int flags) {
    static char block[4096] __attribute__((aligned(4096)));
    if (!*file) {
        *file = open(".", O_TMPFILE | O_RDWR | flags, 0600);
        if (write(*file, block, sizeof block) < 0)
            exit(1);
    }
    if (pread(*file, block, sizeof block, 0) < 0)
        exit(1);
}

static void read_cached(void) {
    static int file;
    read_block(&file, 0);
}

static void read_disk(void) {
    static int file;
    read_block(&file, O_DIRECT);
}

static int bind_to_loopback(int type, struct sockaddr_in *address) {
    *address = (struct sockaddr_in){AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    int bound = socket(AF_INET, type, 0);
    if (bind(bound, address, sizeof *address) ||
        getsockname(bound, address, &(socklen_t){sizeof *address}))
        exit(1);
    return bound;
}

// It arrives in a soft interrupt.
static void send_datagram(void) {
    static struct sockaddr_in address;
    static int own;
    char byte = 0;
    own = own ?: bind_to_loopback(SOCK_DGRAM, &address);
    sendto(own, &byte, 1, 0, &address, sizeof address);
    recv(own, &byte, 1, 0);
}

// A reset ends it, so that no port is left waiting.
static void connect_and_close(void) {
    static struct sockaddr_in address;
    static int server;
    if (!server)
        listen(server = bind_to_loopback(SOCK_STREAM, &address), 1);
    int client = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(client, &address, sizeof address))
        exit(1);
    int accepted = accept(server, NULL, NULL);
    setsockopt(client, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    close(client);
    close(accepted);
}

static const struct event {
    const char *name;
    void (*cause)(void);
    int per_batch;
} events[] = {
    {"stat", stat_missing, 2000},
    {"kill", signal_self, 2000},
    {"exit", exit_child, 20},
    {"exec", exec_child, 10},
    {"capable", check_capability, 2000},
    {"futex", wait_on_futex, 500},
    {"malloc", allocate, 500},
    {"resolve", resolve, 500},
    {"function", empty_function, 1000},
    {"read", read_cached, 2000},
    {"disk", read_disk, 20},
    {"datagram", send_datagram, 500},
    {"connect", connect_and_close, 50},
};

static const struct event *find_event(const char *name) {
    for (size_t i = 0; i < sizeof events / sizeof *events; i++)
        if (!strcmp(events[i].name, name))
            return &events[i];
    return NULL;
}
