// functions CALLS: a second thread calls each of these functions CALLS times, with known arguments.
//
// build: -O2 -g -no-pie
// build plain: -O0 -g
// build split: -O0 -g -gsplit-dwarf
// build stripped: -O2 -s

#include <pthread.h>
#include <stdlib.h>

#define KEPT __attribute__((noipa))

enum colour { RED, GREEN = 5 };
struct pair { long first, second; };
struct shape {
    int sides[3];
    char name[8];
    unsigned filled : 1, layer : 7;
    enum colour colour;
    struct shape *next;
};

volatile long watched;

KEPT long add(long left, long right) { return left + right; }
KEPT long add_one(long number) { return number + 1; }

KEPT long draw(const struct shape *shape, double scale, struct pair at, const char *label, int a,
               int b, int on_stack) {
    watched = on_stack; // the marked line
    return shape->sides[0] + (long)scale + at.first + label[0] + a + b;
}

static void *call(void *calls) {
    struct shape last = {.name = "last"}, first = {{3, 4, 5}, "first", 1, 99, GREEN, &last};
    char label[] = "corner";
    for (long done = 0; done < (long)calls; done++) {
        add(done, 1000);
        add_one(41);
        draw(&first, 2.0, (struct pair){7, -8}, label, 1, -2, 33);
    }
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;
    pthread_create(&thread, NULL, call, (void *)(argc > 1 ? atol(argv[1]) : 1));
    return pthread_join(thread, NULL);
}
