// A price that readers copy without a lock, and copy again if it changed meanwhile.
#include <atomic>
#include <cassert>
#include <thread>
#include <utility>

class Quote {
    std::atomic<unsigned> version{0};
    std::atomic<long> bid{0}, ask{1};

public:
    void set(long new_bid, long new_ask) {
        unsigned before = version.load(std::memory_order_relaxed);
        version.store(before + 1, std::memory_order_relaxed);
        std::atomic_thread_fence(std::memory_order_release);
        bid.store(new_bid, std::memory_order_relaxed);
        ask.store(new_ask, std::memory_order_relaxed);
        version.store(before + 2, std::memory_order_release);
    }

    std::pair<long, long> get() const {
        for (;; std::this_thread::yield()) {
            unsigned before = version.load(std::memory_order_acquire);
            std::pair copy(bid.load(std::memory_order_relaxed), ask.load(std::memory_order_relaxed));
            std::atomic_thread_fence(std::memory_order_acquire);
            if (before % 2 == 0 && before == version.load(std::memory_order_relaxed)) return copy;
        }
    }
};

int main() {
    Quote quote;
    auto watch = [&] {
        for (int i = 0; i < 100; i++) {
            auto [bid, ask] = quote.get();
            assert(ask == bid + 1);
            std::this_thread::yield();
        }
    };
    std::jthread first(watch), second(watch);
    for (long price = 1; price <= 100; price++) {
        quote.set(price, price + 1);
        std::this_thread::yield();
    }
}
