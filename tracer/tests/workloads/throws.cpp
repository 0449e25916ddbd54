// throws: calls two overloads, of which one throws on every other call, and catches what it throws.
//
// build: -O2

#include <cstdio>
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

int main() {
    shop::Till till;
    int caught = 0;
    for (int amount = 0; amount < 10; amount++) {
        try {
            till.charge(amount);
        } catch (const std::exception &) {
            caught++;
        }
    }
    till.charge("tea");
    std::printf("caught %d\n", caught);
}
