// Three ways to make something on first use: a local static, call_once, and thread_local.
#include <array>
#include <cassert>
#include <cstdint>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

struct Checksums {
    std::array<uint32_t, 256> table;
    Checksums() {
        for (uint32_t byte = 0; byte < 256; byte++) table[byte] = byte * 2654435761u;
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
};

static uint32_t checksum(const std::string &text) {
    static const Checksums checksums;
    uint32_t sum = 0;
    for (unsigned char byte : text) sum ^= checksums.table[byte];
    return sum;
}

class Client {
    std::once_flag resolved;
    std::string host;

public:
    const std::string &request(int page) {
        std::call_once(resolved, [&] { host = "archive.internal.example"; });
        thread_local std::string line;
        return line = host + "/" + std::to_string(page);
    }
};

int main() {
    Client client;
    std::vector<std::jthread> threads;
    for (int page = 0; page < 4; page++)
        threads.emplace_back([&client, page] {
            // The last comes when everything is made, and so waits for nothing.
            if (page == 3) std::this_thread::sleep_for(std::chrono::milliseconds(15));
            uint32_t first = checksum(client.request(page));
            assert(checksum(client.request(page + 1)) != first);
        });
}
