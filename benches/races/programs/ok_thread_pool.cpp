// A pool whose tasks return futures. The caller reads what a task wrote once its future is ready.
#include <cassert>
#include <condition_variable>
#include <future>
#include <numeric>
#include <queue>
#include <thread>
#include <vector>

class Pool {
    std::mutex mutex;
    std::condition_variable changed;
    std::queue<std::packaged_task<void()>> tasks;
    bool closing = false;
    std::vector<std::thread> workers;

    void work() {
        for (;;) {
            std::unique_lock lock(mutex);
            changed.wait(lock, [&] { return closing || !tasks.empty(); });
            if (tasks.empty()) return;
            auto task = std::move(tasks.front());
            tasks.pop();
            lock.unlock();
            task();
        }
    }

public:
    explicit Pool(int size) {
        while (size--) workers.emplace_back(&Pool::work, this);
    }

    ~Pool() {
        {
            std::lock_guard guard(mutex);
            closing = true;
        }
        changed.notify_all();
        for (auto &worker : workers) worker.join();
    }

    template <class F> std::future<void> submit(F job) {
        std::lock_guard guard(mutex);
        changed.notify_one();
        return tasks.emplace(std::move(job)).get_future();
    }
};

int main() {
    Pool pool(3);
    std::vector<std::vector<int>> rows(12, std::vector<int>(20));
    for (int round = 0; round < 2; round++) {
        std::vector<std::future<void>> done;
        for (auto &row : rows)
            done.push_back(pool.submit([&row, round] { std::iota(row.begin(), row.end(), round); }));
        for (size_t i = 0; i < rows.size(); i++) {
            done[i].get();
            assert(rows[i].back() == 19 + round);
        }
    }
}
