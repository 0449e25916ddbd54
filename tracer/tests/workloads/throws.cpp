// throws: calls two overloads, of which one throws on every other call, and catches what it throws.
// With an argument, it then throws through libc's lfind.
//
// build: -O2

#include <cstdio>
#include <search.h>
#include <stdexcept>

namespace shop {
struct Till {
    __attribute__((noipa)) long charge(int amount) {
        if (amount % 2)
            throw std::invalid_argument("odd");
        return amount;
    }
    __attribute__((noipa)) long charge(const char *item) { return item[0]; }
};
} // namespace shop

int main(int argc, char **) {
    shop::Till till;
    int caught = 0;
    for (int amount = 0; amount < 10; amount++) {
        try {
            till.charge(amount);
        } catch (const std::exception &) {
            caught++;
        }
    }
    for (size_t count = 1; argc > 1 && caught < 8;) {
        try {
            lfind("", "", &count, 1, [](const void *, const void *) -> int { throw 1; });
        } catch (int) {
            caught++;
            lfind("", "", &count, 1, [](const void *, const void *) { return 0; });
        }
    }
    till.charge("tea");
    std::printf("caught %d\n", caught);
}
