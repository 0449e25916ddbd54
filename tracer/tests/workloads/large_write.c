// large_write: writes 4 MiB to a pipe in one call. A thread of its own starts to read when a line comes on
// standard input, a little at a time. It prints the call's result, and calls getppid until input ends.

#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static int channel[2];
static char data[4 << 20];

static void *read_slowly(void *unused) {
    static char some[8192];
    if (read(0, some, 1) == 1)
        while (read(channel[0], some, sizeof some) > 0)
            usleep(200);
    return unused;
}

int main(void) {
    pthread_t reader;
    if (pipe(channel) || pthread_create(&reader, NULL, read_slowly, NULL))
        return 1;
    puts("ready");
    fflush(stdout);
    printf("wrote %zd\n", write(channel[1], data, sizeof data));
    fflush(stdout);
    while (poll(&(struct pollfd){0, POLLIN}, 1, 5) == 0)
        getppid();
}
