// The guard has no name, so it unlocks at once.
#include <cstdio>
#include <mutex>
#include <thread>

class Average {
    std::mutex mutex;
    double sum = 0;
    int count = 0;

public:
    void add(double sample) {
        std::unique_lock<std::mutex>{mutex};
        sum += sample; // BUG
        count++;       // BUG
    }

    double get() const { return sum / count; }
};

int main() {
    Average latency;
    auto probe = [&] {
        for (int i = 0; i < 10; i++) {
            latency.add(i * 0.1);
            std::this_thread::sleep_for(std::chrono::microseconds(200));
        }
    };
    std::thread first(probe), second(probe);
    first.join();
    second.join();
    std::printf("%f\n", latency.get());
}
