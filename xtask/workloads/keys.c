// keys COUNT: makes that many calls of lseek, each with an offset and a `whence` of its own.

#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(int argc, char **argv) {
    for (long i = atol(argv[1]); i > 0; i--)
        syscall(SYS_lseek, -1, i, i * 7919 % 1000);
}
