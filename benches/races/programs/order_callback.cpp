// The model calls its listener with its lock held, and the view asks the model with its own held.
#include <cstdio>
#include <functional>
#include <mutex>
#include <thread>

struct Model {
    std::mutex mutex;
    int value = 0;
    std::function<void()> listener;

    void set(int new_value) {
        std::lock_guard guard(mutex); // BUG
        value = new_value;
        listener();
    }

    int get() {
        std::lock_guard guard(mutex); // BUG
        return value;
    }
};

struct View {
    std::mutex mutex;
    bool is_stale = true;

    void invalidate() {
        std::lock_guard guard(mutex); // BUG
        is_stale = true;
    }

    void draw(Model &model) {
        std::lock_guard guard(mutex); // BUG
        if (is_stale) std::printf("%d\n", model.get());
        is_stale = false;
    }
};

int main() {
    Model model;
    View view;
    model.listener = [&] { view.invalidate(); };
    std::jthread network([&] {
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
        model.set(42);
    });
    view.draw(model);
}
