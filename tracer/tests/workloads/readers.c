// readers THREADS: that many threads all block in read, and then each gets one byte.

#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int ends[2];

static void *read_one(void *id) {
    char byte;
    *(volatile pid_t *)id = gettid();
    return (void *)read(ends[0], &byte, 1);
}

static int is_asleep(pid_t id) {
    char path[64], state = 0;
    sprintf(path, "/proc/self/task/%d/stat", id);
    FILE *file = fopen(path, "r");
    if (file) {
        fscanf(file, "%*d %*s %c", &state);
        fclose(file);
    }
    return state == 'S';
}

int main(int argc, char **argv) {
    int count = argc > 1 ? atoi(argv[1]) : 1;
    pthread_t threads[count];
    pipe(ends);
    for (int index = 0; index < count; index++) {
        volatile pid_t id = 0;
        pthread_create(&threads[index], NULL, read_one, (void *)&id);
        while (!is_asleep(id))
            usleep(1000);
    }
    for (int index = 0; index < count; index++)
        write(ends[1], "x", 1);
    for (int index = 0; index < count; index++)
        pthread_join(threads[index], NULL);
}
