// Insertions take the lock. The lookup "only reads", and does not.
#include <cstdio>
#include <mutex>
#include <string>
#include <thread>
#include <unordered_map>

class Sessions {
    std::mutex mutex;
    std::unordered_map<int, std::string> users;

public:
    Sessions() { users.reserve(64); }

    void add(int id, std::string user) {
        std::lock_guard guard(mutex);
        users.emplace(id, std::move(user)); // BUG
    }

    bool has(int id) const {
        return users.find(id) != users.end(); // BUG
    }
};

int main() {
    Sessions sessions;
    std::jthread logins([&] {
        for (int id = 0; id < 10; id++) sessions.add(id, "user" + std::to_string(id));
    });
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    for (int id = 0; id < 12; id += 3) std::printf("%d: %s\n", id, sessions.has(id) ? "known" : "unknown");
}
