// also: atomicity-violation
#include <stdatomic.h>

#include "turns.h"

atomic_int total;

void *slow(void *id) {
    int seen = atomic_load(&total); // read_at suspect
    reach(1);
    await(2);
    atomic_store(&total, seen + 1); // used_at
    return 0;
}

void *quick(void *id) {
    await(1);
    atomic_fetch_add(&total, 1); // changed_at
    long now = atomic_load(&total);
    reach(2);
    return (void *)now;
}

int main(void) { both(slow, quick); }
