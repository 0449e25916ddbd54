// chores [NAME]: a known amount of each thing that the examples trace, under that command name.

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

static void *volatile block;

int main(int argc, char **argv) {
    char buffer[1000] = {0};
    if (argc > 1)
        prctl(PR_SET_NAME, argv[1]);

    signal(SIGUSR1, SIG_IGN);
    kill(getpid(), SIGUSR1);

    int ends[2];
    socketpair(AF_UNIX, SOCK_DGRAM, 0, ends);
    for (int i = 0; i < 300; i++) {
        send(ends[0], buffer, 77, 0);
        recv(ends[1], buffer, sizeof buffer, 0);
    }

    open("/no/such/chore", O_RDONLY);
    int zeros = open("/dev/zero", O_RDONLY);
    for (int i = 0; i < 50; i++)
        if (read(zeros, buffer, 100) != 100)
            return 1;
    lseek(zeros, 2 * 4096, SEEK_CUR);
    lseek(zeros, -7 * 4096 / 2, SEEK_CUR);

    for (int i = 0; i < 10; i++) {
        block = malloc(4321);
        if (i >= 3)
            free(block);
    }

    usleep(12000);
    for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 5;) {}
}
