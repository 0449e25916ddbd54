// lengths CALLS: calls libc's strlen on one text, and its free on null, CALLS times.
// build: -O2 -fno-builtin

#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    char text[] = "measure me";
    char *volatile unknown = text;
    volatile size_t length;
    for (int call = atoi(argv[1]); call > 0; call--) {
        length = strlen(unknown);
        free(NULL);
    }
}
