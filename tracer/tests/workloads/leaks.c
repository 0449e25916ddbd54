// leaks: each by_*() function leaves known blocks unfreed. It then prints "leaked", and waits for a
// line or the end of input. Before it exits it frees those of by_malloc().
//
// build: -O0 -fno-builtin

#include <malloc.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

static void *blocks[10], *block;
static volatile size_t too_much = SIZE_MAX / 2;

void by_malloc(void) {
    for (int i = 0; i < 10; i++)
        blocks[i] = malloc(1000);
    for (int i = 3; i < 10; i++)
        free(blocks[i]);
}

void by_calloc(void) { block = calloc(7, 100); }
void by_growing(void) { block = realloc(realloc(NULL, 10), 500000); }
void by_aligned_alloc(void) { block = aligned_alloc(64, 640); }

void by_posix_memalign(void) {
    if (posix_memalign(&block, 256, 600) != 0)
        exit(1);
}

void by_failing_to_grow(void) {
    if (realloc(malloc(500), too_much) || malloc(too_much) || realloc(malloc(400), 0))
        exit(1);
}

int main(void) {
    by_malloc(), by_calloc(), by_growing(), by_aligned_alloc(), by_posix_memalign(), by_failing_to_grow();
    char byte;
    if (write(2, "leaked\n", 7) < 0 || read(0, &byte, 1) < 0)
        return 1;
    for (int i = 0; i < 3; i++)
        free(blocks[i]);
}
