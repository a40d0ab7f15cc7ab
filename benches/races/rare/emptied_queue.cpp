// Each call on the queue locks, but the last task can go between `empty` and `pop`.
#include <deque>
#include <mutex>
#include <thread>

class Tasks {
    std::mutex mutex;
    std::deque<unsigned> sizes{90000, 20000, 30000, 150000, 10000};

public:
    bool empty() {
        std::lock_guard guard(mutex);
        return sizes.empty();
    }

    unsigned pop() {
        std::lock_guard guard(mutex);
        unsigned size = sizes.at(0);
        sizes.pop_front();
        return size;
    }
};

static unsigned run(unsigned rounds) {
    unsigned state = 1;
    while (rounds--) state = state * 1664525 + 1013904223;
    return state;
}

int main() {
    Tasks tasks;
    auto work = [&] {
        while (!tasks.empty()) run(tasks.pop());
    };
    std::jthread first(work), second(work);
}
