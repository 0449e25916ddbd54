// writes ROUNDS [SLEEPS]: in each round one write, two pwrites and three writevs; then sleeps.
#include <fcntl.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int null = open("/dev/null", O_WRONLY);
    long written = 0, rounds = atol(argv[1]);
    struct iovec piece = {"x", 1};
    for (long round = 0; round < rounds; round++) {
        written += write(null, "x", 1);
        for (int i = 0; i < 2; i++) written += pwrite(null, "x", 1, 0);
        for (int i = 0; i < 3; i++) written += writev(null, &piece, 1);
    }
    for (long sleeps = argc > 2 ? atol(argv[2]) : 0; sleeps > 0; sleeps--) usleep(200);
    return written != 6 * rounds;
}
