// The cheapest program to start: it is built without the C library's start-up code, and exits.

#include <unistd.h>

void _start(void) { _exit(0); }
