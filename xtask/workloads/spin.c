// spin SECONDS: keeps one CPU busy in a few hundred distinct stacks.

#include <stdlib.h>
#include <time.h>

static void descend(unsigned path, int depth);

__attribute__((noipa)) static void left(unsigned path, int depth) { descend(path, depth); }
__attribute__((noipa)) static void right(unsigned path, int depth) { descend(path, depth); }

__attribute__((noipa)) static void descend(unsigned path, int depth) {
    if (depth > 0)
        (path & 1 ? left : right)(path / 2, depth - 1);
    else
        for (volatile int i = 0; i < 100000; i++) {}
}

int main(int argc, char **argv) {
    clock_t end = atof(argv[1]) * CLOCKS_PER_SEC;
    while (clock() < end)
        descend(rand(), 8);
}
