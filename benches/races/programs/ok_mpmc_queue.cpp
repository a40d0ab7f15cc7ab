// A bounded queue for many producers and consumers, in which each cell says whose turn it is.
#include <array>
#include <atomic>
#include <cassert>
#include <string>
#include <thread>
#include <vector>

template <class T, size_t N> class Queue {
    struct Cell {
        std::atomic<size_t> turn{0};
        T value;
    };
    std::array<Cell, N> cells;
    std::atomic<size_t> pushes{0}, pops{0};

    static void await(Cell &cell, size_t turn) {
        while (cell.turn.load(std::memory_order_acquire) != turn) std::this_thread::yield();
    }

public:
    void push(T value) {
        size_t ticket = pushes.fetch_add(1, std::memory_order_relaxed);
        Cell &cell = cells[ticket % N];
        await(cell, ticket / N * 2);
        cell.value = std::move(value);
        cell.turn.store(ticket / N * 2 + 1, std::memory_order_release);
    }

    T pop() {
        size_t ticket = pops.fetch_add(1, std::memory_order_relaxed);
        Cell &cell = cells[ticket % N];
        await(cell, ticket / N * 2 + 1);
        T value = std::move(cell.value);
        cell.turn.store(ticket / N * 2 + 2, std::memory_order_release);
        return value;
    }
};

int main() {
    Queue<std::string, 8> lines;
    std::atomic<size_t> bytes{0};
    std::vector<std::thread> threads;
    for (int pair = 0; pair < 2; pair++) {
        threads.emplace_back([&] {
            for (int length = 0; length < 50; length++) lines.push(std::string(length, '.'));
        });
        threads.emplace_back([&] {
            for (int i = 0; i < 50; i++) bytes += lines.pop().size();
        });
    }
    for (auto &thread : threads) thread.join();
    assert(bytes == 49 * 50);
}
