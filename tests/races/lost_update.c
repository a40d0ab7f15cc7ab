// bug: data-race
#include "turns.h"

int hits;

void *slow(void *id) {
    int seen = hits;
    reach(1);
    await(2);
    hits = seen + 1; // used_at suspect
    return 0;
}

void *quick(void *id) {
    await(1);
    hits = hits + 1; // raced_at
    reach(2);
    return 0;
}

int main(void) {
    both(slow, quick);
    return hits == 2 ? 0 : 1;
}
