// Double-checked locking on a plain pointer.
#include <cstdio>
#include <mutex>
#include <thread>
#include <vector>

class Settings {
    static inline Settings *instance;
    static inline std::mutex mutex;

public:
    int retries = 3; // BUG

    static Settings &get() {
        if (!instance) { // BUG
            std::lock_guard guard(mutex);
            if (!instance) instance = new Settings; // BUG
        }
        return *instance; // BUG
    }
};

int main() {
    std::vector<std::jthread> threads;
    for (int i = 0; i < 3; i++)
        threads.emplace_back([i] {
            std::this_thread::sleep_for(std::chrono::milliseconds(3 * i));
            std::printf("%d retries\n", Settings::get().retries); // BUG
        });
}
