// hostile: gives itself a name full of escapes, quotes and bytes that are not UTF-8, prints "ready", and
// until input ends works in a function, and opens a file, with such names.
//
// build: -O1

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/prctl.h>

#define NAME "\033[2J\"<x>;\n\xff\\,\r"

// A test overwrites this name in a copy of the program.
__attribute__((noipa)) void to_be_renamed(void) {
    for (volatile int i = 0; i < 200000; i++)
        ;
    open("/nonexistent/" NAME, O_RDONLY);
}

int main(void) {
    prctl(PR_SET_NAME, NAME);
    puts("ready");
    fflush(stdout);
    while (poll(&(struct pollfd){0, POLLIN}, 1, 1) == 0)
        to_be_renamed();
}
