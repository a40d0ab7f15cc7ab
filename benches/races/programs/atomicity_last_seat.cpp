// Every method locks, but the seat can go between the check and the booking. This one fails.
#include <cassert>
#include <mutex>
#include <thread>

class Flight {
    std::mutex mutex;
    int seats = 1;

public:
    int seats_left() {
        std::lock_guard guard(mutex);
        return seats; // BUG
    }

    void book() {
        std::lock_guard guard(mutex);
        seats--; // BUG
    }
};

static void charge_card() { std::this_thread::sleep_for(std::chrono::milliseconds(30)); }

int main() {
    Flight flight;
    auto customer = [&] {
        if (flight.seats_left() > 0) { // BUG
            charge_card();
            flight.book(); // BUG
        }
    };
    std::thread first(customer), second(customer);
    first.join();
    second.join();
    assert(flight.seats_left() >= 0);
}
