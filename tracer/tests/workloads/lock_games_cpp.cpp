// A thread that is idle ten times on a condition variable, whose futex soon holds a mutex's values.
// build: -O1 -pthread -fno-inline
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>

namespace shop {
std::mutex orders;
std::condition_variable arrived;
int naps, wakes;

void nap(std::unique_lock<std::mutex> &held) {
    for (naps++; wakes < naps;) arrived.wait(held);
}

bool wake() {
    std::lock_guard<std::mutex> held(orders);
    return std::exchange(wakes, naps) < naps;
}
} // namespace shop

int main() {
    std::thread idler([] {
        std::unique_lock<std::mutex> held(shop::orders);
        for (int i = 0; i < 10; i++) shop::nap(held);
    });
    for (int woken = 0; woken < 10;) {
        std::this_thread::sleep_for(std::chrono::milliseconds(3));
        woken += shop::wake();
        shop::arrived.notify_one();
    }
    idler.join();
}
