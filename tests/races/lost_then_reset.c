// bug: divide-by-zero
#include "turns.h"

volatile int hits;

void *slow(void *id) {
    int seen = hits;
    reach(1);
    await(2);
    hits = seen + 1;
    return 0;
}

void *quick(void *id) {
    await(1);
    hits = hits + 1;
    reach(2);
    return 0;
}

int main(void) {
    both(slow, quick);
    hits = 0; // origin_at
    return 100 / hits; // used_at
}
