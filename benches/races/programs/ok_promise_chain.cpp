// Stages pass a document along by promises, and an error comes back as an exception.
#include <cassert>
#include <future>
#include <stdexcept>
#include <string>

int main() {
    std::string document;
    std::promise<void> loaded;
    std::shared_future<void> is_loaded = loaded.get_future();
    std::promise<size_t> title_end;
    std::future<size_t> title_length = title_end.get_future();

    auto parser = std::async(std::launch::async, [&, is_loaded] {
        is_loaded.wait();
        title_end.set_value(document.find('\n'));
    });
    auto checker = std::async(std::launch::async, [&, is_loaded] {
        is_loaded.wait();
        if (document.back() != '\n') throw std::runtime_error("no newline at the end");
    });

    document = "Minutes\nNothing was decided, at some length.";
    loaded.set_value();
    while (title_length.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) {}
    assert(title_length.get() == 7);
    parser.get();
    try {
        checker.get();
    } catch (const std::runtime_error &) {
        document += '\n';
    }
    assert(document.back() == '\n');
}
