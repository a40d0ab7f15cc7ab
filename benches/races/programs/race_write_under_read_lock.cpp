// A lookup holds the lock shared, and yet notes when the entry was last used.
#include <cstdio>
#include <map>
#include <mutex>
#include <shared_mutex>
#include <thread>

class Cache {
    struct Entry {
        int value;
        long used_at;
    };
    std::shared_mutex mutex;
    std::map<int, Entry> entries;

public:
    void put(int key, int value) {
        std::unique_lock guard(mutex);
        entries[key] = {value, 0};
    }

    int get(int key, long now) {
        std::shared_lock guard(mutex);
        Entry &entry = entries.at(key);
        entry.used_at = now; // BUG
        return entry.value;
    }
};

int main() {
    Cache cache;
    for (int key = 0; key < 4; key++) cache.put(key, key * key);
    auto client = [&] {
        int sum = 0;
        for (long now = 0; now < 20; now++) sum += cache.get(now % 4, now);
        std::printf("%d\n", sum);
    };
    std::jthread first(client), second(client);
}
