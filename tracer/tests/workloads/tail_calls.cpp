// tail_calls: each of the functions below ends by jumping to another, through which exceptions pass.
// It prints how many it caught.
//
// build: -O2
// build stripped: -O2 -s -rdynamic

#include <cstdio>
#include <cstdlib>
#include <new>

#define PROBED extern "C" __attribute__((noipa))

__attribute__((noipa)) static long checked(long number) {
    if (number % 2)
        throw number;
    return number;
}

static long (*volatile chosen)(long) = checked;

PROBED long direct(long number) { return checked(number + 100); }

PROBED long through_pointer(long number) { return number == 8 ? 1000 : chosen(number); }

PROBED void *into_library(long number) { return operator new(number % 2 ? 1L << 60 : 8); }

PROBED long to_quiet_code(long number) { return strtol(checked(number) ? "7" : "1", nullptr, 10); }

int main() {
    int caught = 0;
    auto attempt = [&](auto call) {
        try {
            call();
        } catch (...) {
            caught++;
        }
    };
    for (long number = 0; number < 10; number++) {
        attempt([&] { direct(number); });
        // At the same place on the stack, but no call of `direct`.
        attempt([&] { checked(2); });
        attempt([&] { through_pointer(number); });
        attempt([&] { into_library(number); });
        attempt([&] { to_quiet_code(number); });
        attempt([&] {
            long pair[] = {number, number};
            qsort(pair, 2, sizeof *pair, [](const void *left, const void *) -> int { return checked(*(long *)left); });
        });
    }
    std::printf("caught %d\n", caught);
}
