// The constructor starts the thread, and then sets a member that the thread reads.
#include <cstdio>
#include <thread>

class Poller {
    int interval_ms = 1000;
    std::jthread thread;

    void run() {
        std::printf("polling every %d ms\n", interval_ms); // BUG
    }

public:
    explicit Poller(int per_second) : thread([this] { run(); }) {
        interval_ms = 1000 / per_second; // BUG
    }
};

int main(int argc, char **) { Poller poller(4 * argc); }
