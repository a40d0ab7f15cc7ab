// also: data-race
// The system's headers use this variable's name too, beside their atomics.
#include <mutex>
#include <thread>
#include <vector>

#include "turns.h"

std::vector<std::jthread> *instance;

void *make(void *) {
    instance = new std::vector<std::jthread>; // raced_at
    reach(1);
    return nullptr;
}

void *look(void *) {
    await(1);
    return instance; // used_at
}

int main() { both(make, look); }
