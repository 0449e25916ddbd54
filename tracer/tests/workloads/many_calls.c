// Makes one of each of many syscalls, with arguments that are the same in every run.
// It works in the current directory, which must be empty.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dirent.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>
#pragma GCC diagnostic ignored "-Wunused-result"

// Nothing touches these pages before the kernel does.
static const char untouched[3][65536] __attribute__((aligned(65536))) = {"never/read", "unseen\n", "/bin/true"};

static void files(void) {
    char buffer[128], first[3], second[64];
    struct stat status;
    int file = open("file", O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0640);
    write(file, "\x1b[2J\t\"quoted\"\\\0001\n and then more than fits", 41);
    write(file, untouched[1], 7);
    open(untouched[0], O_RDONLY);
    lseek(file, -10, SEEK_END);
    read(file, buffer, sizeof buffer);
    read(99, buffer, 1);
    write(file, (void *)8, 4);
    pread(file, buffer, 4, 2);
    writev(file, (struct iovec[]){{"ab", 2}, {"", 0}, {"cde", 3}}, 3);
    preadv(file, (struct iovec[]){{first, 3}, {second, 64}}, 2, 44);
    fstat(file, &status);
    stat("/dev/null", &status);
    lstat("missing", &status);
    fcntl(file, F_GETFD);
    fcntl(file, F_GETFL);
    fcntl(file, F_SETFL, O_NONBLOCK);
    fcntl(file, F_SETLK, &(struct flock){.l_type = F_WRLCK, .l_len = 10});
    close(fcntl(file, F_DUPFD_CLOEXEC, 20));
    flock(file, LOCK_EX | LOCK_NB);
    ftruncate(file, 5);
    posix_fadvise(file, 0, 0, POSIX_FADV_SEQUENTIAL);
    mkdir("directory", 0755);
    symlink("file", "link");
    readlink("link", buffer, sizeof buffer);
    renameat2(AT_FDCWD, "link", AT_FDCWD, "directory/link", RENAME_NOREPLACE);
    mkfifo("fifo", 0600);
    chmod("file", 04600);
    access("file", R_OK | W_OK);
    umask(027);
    int directory = open(".", O_RDONLY | O_DIRECTORY);
    char entries[4096];
    syscall(SYS_getdents64, directory, entries, sizeof entries);
    unlinkat(directory, "directory/link", 0);
    unlinkat(directory, "directory", AT_REMOVEDIR);
    unlink("fifo");
    unlink("file");

    int ends[2], waiting;
    pipe2(ends, O_CLOEXEC);
    sendfile(ends[1], file, &(off_t){1}, 3);
    ioctl(ends[0], FIONREAD, &waiting);
    ioctl(ends[0], TIOCGWINSZ, buffer);
    poll((struct pollfd[]){{ends[0], POLLIN | POLLPRI}, {-1}, {ends[1], POLLIN}}, 3, 0);
    poll(NULL, 0, 1);
    fd_set set;
    FD_ZERO(&set);
    FD_SET(ends[0], &set);
    FD_SET(ends[1], &set);
#ifdef SYS_select
    syscall(SYS_select, ends[1] + 1, &set, NULL, NULL, NULL);
#else
    select(ends[1] + 1, &set, NULL, NULL, NULL);
#endif
    dup3(eventfd(1, EFD_NONBLOCK), 30, O_CLOEXEC);
}

static void sockets(void) {
    char buffer[64];
    struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    int tcp = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, IPPROTO_TCP), value;
    setsockopt(tcp, SOL_SOCKET, SO_REUSEADDR, &(int){1}, 4);
    setsockopt(tcp, IPPROTO_TCP, TCP_NODELAY, &(int){1}, 4);
    getsockopt(tcp, SOL_SOCKET, SO_ERROR, &value, &(socklen_t){4});
    bind(tcp, (void *)&address, sizeof address);
    listen(tcp, 16);
    struct sockaddr_in6 six = {AF_INET6, htons(80), 0, IN6ADDR_LOOPBACK_INIT};
    connect(99, (void *)&six, sizeof six);

    struct sockaddr_un local = {AF_UNIX, "socket"};
    int server = socket(AF_UNIX, SOCK_STREAM, 0), client = socket(AF_UNIX, SOCK_STREAM, 0);
    bind(server, (void *)&local, sizeof local);
    listen(server, 1);
    connect(client, (void *)&local, sizeof local);
    int peer = accept4(server, (void *)&local, &(socklen_t){sizeof local}, SOCK_NONBLOCK);
    getpeername(client, (void *)&local, &(socklen_t){sizeof local});
    send(client, "ping", 4, MSG_NOSIGNAL);
    recv(peer, buffer, sizeof buffer, MSG_DONTWAIT);
    struct { struct cmsghdr header; int descriptor; } control = {{CMSG_LEN(4), SOL_SOCKET, SCM_RIGHTS}, tcp};
    struct msghdr message = {NULL, 0, &(struct iovec){"pong", 4}, 1, &control, sizeof control};
    sendmsg(client, &message, 0);
    message.msg_iov->iov_base = buffer;
    recvmsg(peer, &message, MSG_CMSG_CLOEXEC);
    shutdown(client, SHUT_WR);
    unlink("socket");
}

static void handle(int signal) { (void)signal; }

static void others(void) {
    void *pages = mmap(NULL, 8192, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    mprotect(pages, 4096, PROT_READ | PROT_WRITE);
    madvise(pages, 4096, MADV_DONTNEED);
    munmap(mremap(pages, 4096, 16384, MREMAP_MAYMOVE), 16384);

    int word = 0;
    struct timespec instant = {0, 1000};
    syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, 0, &instant);
    syscall(SYS_futex, &word, FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME, 1, NULL, NULL, FUTEX_BITSET_MATCH_ANY);
    nanosleep(&instant, &instant);
    timerfd_settime(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC), 0, &(struct itimerspec){{1, 0}, {2, 3}}, NULL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    prctl(PR_SET_NAME, "renamed");
    uname(&(struct utsname){0});

    struct sigaction action = {.sa_handler = handle, .sa_flags = SA_RESTART}, old;
    sigaddset(&action.sa_mask, SIGTERM);
    sigaction(SIGUSR1, &action, &old);
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    sigprocmask(SIG_SETMASK, &before, NULL);
    kill(getpid(), SIGUSR1);

    // With SIGCHLD blocked, the order of the lines does not depend on who runs first.
    sigprocmask(SIG_BLOCK, &all, NULL);
    int status;
    if (fork() == 0) _exit(3);
    wait(&status);
}

int main(void) {
    files();
    sockets();
    others();
    execve(untouched[0], (char *[]){"none", NULL}, NULL);
    execve(untouched[2], (char *[]){(char *)untouched[2], "an argument that is longer than the limit", NULL}, (char *[]){"A=1", NULL});
    return 1;
}
