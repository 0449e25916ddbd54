// Threads that fight over the lock on their address space.
// build: -O1 -pthread
#include <pthread.h>
#include <sys/mman.h>

static void *map_and_unmap(void *unused) {
    for (int i = 0; i < 40; i++) {
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
        munmap(mmap(NULL, 4 << 20, PROT_READ | PROT_WRITE, flags, -1, 0), 4 << 20);
    }
    return unused;
}

int main(void) {
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, map_and_unmap, NULL);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
}
