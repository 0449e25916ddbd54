// Calls getppid once from a known chain of C++ functions.
// build: -O2 -fomit-frame-pointer
#include <unistd.h>

namespace shapes {
template <typename T> struct Box {
    __attribute__((noipa)) T measure(T side) const { return getppid() * side; }
};
__attribute__((noipa)) long area(int side) { return Box<long>().measure(side) + 1; }
} // namespace shapes

int main() { return shapes::area(2) == 0; }
