/* A ring's position is stepped back without wrapping round. */
#include <stdlib.h>

struct ring { long *slots; int size, at; };

static long *slot(struct ring *r) { return &r->slots[r->at]; }

static void advance(struct ring *r, long value) {
    r->at = (r->at + 1) % r->size;
    *slot(r) = value;
}

static void undo(struct ring *r) {
    r->at = (r->at - 1) % r->size; /* MISTAKE */
}

static void amend(struct ring *r, long value) { *slot(r) = value; }

int main(void) {
    struct ring r = {calloc(8, sizeof(long)), 8, 0};
    for (int i = 1; i < 100; i++) {
        advance(&r, i);
        if (i % 13 == 0 || i == 97) undo(&r), undo(&r), amend(&r, -i);
    }
    free(r.slots);
}
