// The flag is atomic but relaxed, so it does not order the result. On x86 the code is that of a correct program.
#include <atomic>
#include <cstdio>
#include <thread>

struct Calibration {
    double gain = 0;
    std::atomic<bool> is_ready{false};
};

int main(int argc, char **) {
    Calibration calibration;
    std::jthread measurer([&] {
        calibration.gain = 1.5 * argc; // BUG
        calibration.is_ready.store(true, std::memory_order_relaxed); // BUG
    });
    while (!calibration.is_ready.load(std::memory_order_relaxed)) std::this_thread::yield(); // BUG
    std::printf("%f\n", calibration.gain); // BUG
}
