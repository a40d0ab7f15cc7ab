// Readers keep a snapshot of the routes while it is replaced. Whoever lets go last destroys it.
#include <cassert>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

using Routes = std::vector<std::string>;

class Router {
    mutable std::mutex mutex;
    std::shared_ptr<const Routes> routes = std::make_shared<Routes>(1, "/");

public:
    std::shared_ptr<const Routes> snapshot() const {
        std::lock_guard guard(mutex);
        return routes;
    }

    // Only one thread adds routes.
    void add(std::string route) {
        auto next = std::make_shared<Routes>(*snapshot());
        next->push_back(std::move(route));
        std::lock_guard guard(mutex);
        routes = std::move(next);
    }
};

int main() {
    Router router;
    auto serve = [&] {
        std::weak_ptr<const Routes> previous;
        for (int request = 0; request < 30; request++) {
            auto routes = router.snapshot();
            std::this_thread::yield();
            if (auto older = previous.lock()) assert(older->size() <= routes->size());
            assert(routes->back().front() == '/');
            previous = routes;
        }
    };
    std::jthread first(serve), second(serve);
    for (int page = 0; page < 15; page++) {
        router.add("/articles/by-number/" + std::to_string(page));
        std::this_thread::yield();
    }
}
