// also: data-race
// Both accesses are inside libstdc++.so, which has no debug info.
#include <sstream>

#include "turns.h"

std::ostringstream journal;

void *first(void *) {
    journal << "one"; // raced_at
    reach(1);
    return nullptr;
}

void *second(void *) {
    await(1);
    journal << "two"; // used_at
    return nullptr;
}

int main() { both(first, second); }
