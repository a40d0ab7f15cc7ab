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

/* As a test framework does, it turns the comparison into a result, and tests that. */
__attribute__((noinline)) const char *expect_equal(int one, int other) {
    if (one == other)
        return 0;
    return "they differ";
}

int main(void) {
    both(slow, quick);
    if (expect_equal(hits, 2))
        abort();
}
