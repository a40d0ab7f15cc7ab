// The C++ library's own ways to share, none of which is a race.
#include <atomic>
#include <condition_variable>
#include <future>
#include <iostream>
#include <locale>
#include <map>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

const std::string &greeting() {
    static const std::string text(40, 'x');
    return text;
}

std::mutex mutex;
std::atomic<std::vector<int> *> instance;
std::vector<int> &checked_twice() {
    auto *seen = instance.load(std::memory_order_acquire);
    if (!seen) {
        std::lock_guard<std::mutex> guard(mutex);
        if (!(seen = instance.load(std::memory_order_relaxed)))
            instance.store(seen = new std::vector<int>(8, 1), std::memory_order_release);
    }
    return *seen;
}

int main() {
    std::locale::global(std::locale(std::locale("C.UTF-8"), new std::numpunct<char>));
    std::once_flag once;
    std::shared_mutex table_lock;
    std::map<int, std::string> table;
    std::condition_variable finished;
    int setting = 0, done = 0;
    std::vector<std::future<size_t>> results;
    auto shared = std::make_shared<std::string>(50, 'y');
    for (int id = 0; id < 3; id++)
        results.push_back(std::async(std::launch::async, [&, id, shared] {
            std::ostringstream own;
            own << id << 0.5 << std::endl;
            try {
                std::stoi(own.str().substr(2));
            } catch (const std::invalid_argument &) {
            }
            std::call_once(once, [&] { setting = 3; });
            std::cout << id << std::endl;
            {
                std::unique_lock<std::shared_mutex> guard(table_lock);
                table[id] = greeting();
            }
            int first = checked_twice()[0];
            std::shared_lock<std::shared_mutex> reading(table_lock);
            std::lock_guard<std::mutex> guard(mutex);
            done++;
            finished.notify_one();
            return table.size() + shared->size() + setting + first;
        }));
    shared.reset();
    {
        std::unique_lock<std::mutex> guard(mutex);
        finished.wait(guard, [&] { return done == 3; });
    }
    for (auto &result : results)
        result.get();
    delete instance.load();
}
