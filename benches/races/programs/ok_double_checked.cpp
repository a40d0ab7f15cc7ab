// A table that is built on first use. Later users take no lock.
#include <atomic>
#include <cassert>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

class MimeTypes {
    using Table = std::map<std::string, std::string>;
    std::atomic<Table *> table{nullptr};
    std::mutex building;

public:
    ~MimeTypes() { delete table.load(); }

    const std::string &of(const std::string &extension) {
        Table *known = table.load(std::memory_order_acquire);
        if (!known) {
            std::lock_guard guard(building);
            known = table.load(std::memory_order_relaxed);
            if (!known) {
                known = new Table{{"css", "text/css"}, {"png", "image/png"}, {"txt", "text/plain"}};
                table.store(known, std::memory_order_release);
            }
        }
        return known->at(extension);
    }
};

int main() {
    MimeTypes types;
    std::vector<std::jthread> requests;
    for (int i = 0; i < 4; i++)
        requests.emplace_back([&types, i] {
            std::this_thread::sleep_for(std::chrono::milliseconds(3 * i));
            assert(types.of("png") == "image/png");
        });
}
