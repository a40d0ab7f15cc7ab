// A plain bool tells the thread to stop.
#include <cstdio>
#include <thread>

class Heartbeat {
    bool stopping = false;
    int beats = 0;
    std::thread thread{&Heartbeat::run, this};

    void run() {
        while (!stopping) { // BUG
            beats++;
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
        }
    }

public:
    int stop() {
        stopping = true; // BUG
        thread.join();
        return beats;
    }
};

int main() {
    Heartbeat heartbeat;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    std::printf("%d beats\n", heartbeat.stop());
}
