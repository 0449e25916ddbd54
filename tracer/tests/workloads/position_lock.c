// position_lock: a thread sleeps on a kernel mutex, the one that guards a file's position, while
// another holds it in a read whose buffer is slow to arrive.
//
// build: -O1 -pthread

#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))

static int file;
static volatile pid_t waiter;

static void *hold(void *page) {
    MUST(read(file, page, 1) == 1);
    return NULL;
}

static void *wait_for_it(void *unused) {
    waiter = gettid();
    lseek(file, 0, SEEK_SET);
    return unused;
}

static int is_blocked(pid_t thread) {
    char text[512];
    sprintf(text, "/proc/self/task/%d/syscall", thread);
    FILE *state = fopen(text, "r");
    int number = -1;
    if (state) {
        MUST(fscanf(state, "%d", &number) >= 0);
        fclose(state);
    }
    return number == SYS_lseek;
}

int main(void) {
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int faults = syscall(SYS_userfaultfd, 0);
    struct uffdio_range range = {(unsigned long)page, 4096};
    MUST(ioctl(faults, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}) == 0);
    MUST(ioctl(faults, UFFDIO_REGISTER, &(struct uffdio_register){range, UFFDIO_REGISTER_MODE_MISSING}) == 0);
    file = open("/proc/self/exe", O_RDONLY);

    pthread_t threads[2];
    struct uffd_msg fault;
    pthread_create(&threads[0], NULL, hold, page);
    MUST(read(faults, &fault, sizeof fault) == sizeof fault);
    pthread_create(&threads[1], NULL, wait_for_it, NULL);
    while (!is_blocked(waiter))
        usleep(1000);
    MUST(ioctl(faults, UFFDIO_ZEROPAGE, &(struct uffdio_zeropage){range}) == 0);
    pthread_join(threads[0], NULL);
    pthread_join(threads[1], NULL);
}
