// bug: assertion-failure
#include <assert.h>

#include "turns.h"

int hits;

void *count(void *id) {
    await((long)id);
    hits++;
    reach((long)id + 1);
    return 0;
}

int main(void) {
    both(count, count);
    assert(hits == 3); // raised_at
}
