// connections SUBJECT: known traffic on the loopback of a network namespace of its own.
//
//   talk     A child called "server" takes three connections, and a fourth is refused.
//   lose     Data is dropped until it has been sent again twice. Waits for a line or the end of
//            input once it is connected, and prints the kernel's count of retransmissions.
//   ignore   A client ignores its server's answer until the server has sent it again.
//   resolve  Reads three DNS answers, each in its own way, and dials their addresses and two more.
//   look-up  Names that need no name server.

#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/filter.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

static char buffer[3072];

static struct addrinfo *address(const char *host, const char *port) {
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM}, *found;
    MUST(getaddrinfo(host, port, &hints, &found) == 0);
    return found;
}

static int bound(const char *host, const char *port) {
    struct addrinfo *local = address(host, port);
    int fd = socket(local->ai_family, SOCK_STREAM, 0);
    MUST(bind(fd, local->ai_addr, local->ai_addrlen) == 0);
    return fd;
}

static int listener(const char *host, const char *port) {
    int fd = bound(host, port);
    MUST(listen(fd, 8) == 0);
    return fd;
}

static int dial(const char *host, const char *from, const char *to) {
    struct addrinfo *remote = address(host, to);
    int fd = bound(host, from);
    return connect(fd, remote->ai_addr, remote->ai_addrlen) == 0 ? fd : -1;
}

static void serve(int listening) {
    int fd = accept4(listening, NULL, NULL, 0);
    MUST(recv(fd, buffer, 3072, MSG_WAITALL) == 3072 && write(fd, buffer, 512) == 512);
    MUST(read(fd, buffer, 1) == 0);
    close(fd);
}

static void ask(int fd) {
    MUST(write(fd, buffer, 3072) == 3072 && recv(fd, buffer, 512, MSG_WAITALL) == 512);
    shutdown(fd, SHUT_WR);
    MUST(read(fd, buffer, 1) == 0);
    close(fd);
}

static void talk(void) {
    int four = listener("127.0.0.1", "7004"), six = listener("::1", "7006");
    if (fork() == 0) {
        prctl(PR_SET_NAME, "server");
        serve(four), serve(six), serve(four);
        exit(0);
    }
    ask(dial("127.0.0.1", "6001", "7004"));
    ask(dial("::1", "6002", "7006"));
    ask(dial("::ffff:127.0.0.1", "6003", "7004"));
    MUST(dial("127.0.0.1", "6004", "7009") < 0);
    wait(NULL);
}

static struct tcp_info info(int fd) {
    struct tcp_info info;
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info;
}

static void drop_input(int fd) {
    struct sock_fprog drop = {1, &(struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 0)};
    MUST(setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &drop, sizeof drop) == 0);
}

static void ignore(void) {
    struct addrinfo *remote = address("::1", "7006");
    int client = bound("::1", "6002");
    listener("::1", "7006");
    drop_input(client);
    fcntl(client, F_SETFL, O_NONBLOCK);
    MUST(connect(client, remote->ai_addr, remote->ai_addrlen) < 0);
    while (info(client).tcpi_total_retrans < 2)
        usleep(10000);
}

static void lose(void) {
    int listening = listener("127.0.0.1", "7004");
    int client = dial("127.0.0.1", "6001", "7004"), server = accept(listening, NULL, NULL);
    drop_input(server);
    fputs("connected\n", stderr);
    getchar();
    MUST(write(client, buffer, 100) == 100);
    while (info(client).tcpi_total_retrans < 2)
        usleep(10000);
    MUST(setsockopt(server, SOL_SOCKET, SO_DETACH_FILTER, &(int){0}, sizeof(int)) == 0);
    while (info(client).tcpi_unacked > 0)
        usleep(10000);
    fprintf(stderr, "retransmitted: %u\n", info(client).tcpi_total_retrans);
    MUST(read(server, buffer, 100) == 100);
}

#define ANSWER(name, type, size, data) \
    "\0\1\x81\x80\0\1\0\2\0\0\0\0" name "\7example\0\0" type "\0\1" \
    "\xc0\x0c\0\5\0\1\0\0\0\1\0\4\1x\xc0\x0c" "\1x\xc0\x0c\0" type "\0\1\0\0\0\1\0" size data

static void resolve(void) {
    static const char shop[] = ANSWER("\4shop", "\1", "\4", "\x7f\0\0\2");
    static const char bank[] = ANSWER("\3www\4bank", "\1", "\4", "\x7f\0\0\3");
    static const char six[] = ANSWER("\3six", "\x1c", "\x10", "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\1");
    struct addrinfo *server = address("127.0.0.1", "53"), *client = address("127.0.0.1", "6053");
    int from = socket(AF_INET, SOCK_DGRAM, 0), to = socket(AF_INET, SOCK_DGRAM, 0);
    MUST(bind(from, server->ai_addr, server->ai_addrlen) == 0 && bind(to, client->ai_addr, client->ai_addrlen) == 0);
    MUST(connect(from, client->ai_addr, client->ai_addrlen) == 0);
    MUST(write(from, shop, sizeof shop - 1) > 0 && write(from, bank, sizeof bank - 1) > 0);
    MUST(write(from, six, sizeof six - 1) > 0);

    struct sockaddr_storage sender;
    socklen_t length = sizeof sender;
    struct iovec piece = {buffer, sizeof buffer};
    struct msghdr message = {.msg_name = &sender, .msg_namelen = length, .msg_iov = &piece, .msg_iovlen = 1};
    MUST(recvfrom(to, buffer, sizeof buffer, 0, (struct sockaddr *)&sender, &length) > 0);
    MUST(recvmsg(to, &message, 0) > 0);
    MUST(connect(to, server->ai_addr, server->ai_addrlen) == 0 && read(to, buffer, sizeof buffer) > 0);

    const char *hosts[] = {"127.0.0.2", "127.0.0.3", "::1", "127.0.0.4", "127.0.0.1"};
    for (int i = 0; i < 5; i++) dial(hosts[i], "0", "7009");
}

int main(int argc, char **argv) {
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    MUST(argc == 2 && unshare(CLONE_NEWNET) == 0);
    MUST(ioctl(socket(AF_INET, SOCK_DGRAM, 0), SIOCSIFFLAGS, &loopback) == 0);
    if (strcmp(argv[1], "talk") == 0) {
        talk();
    } else if (strcmp(argv[1], "lose") == 0) {
        lose();
    } else if (strcmp(argv[1], "ignore") == 0) {
        ignore();
    } else if (strcmp(argv[1], "resolve") == 0) {
        resolve();
    } else {
        address("127.0.0.7", NULL), address(NULL, "80");
        MUST(gethostbyname("127.0.0.8") && gethostbyname2("::1", AF_INET6));
    }
}
