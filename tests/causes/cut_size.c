/* A size in bytes is kept in one byte. The loop that fills the table counts rightly. */
#include <stdint.h>
#include <stdlib.h>

struct table { uint32_t *cells; unsigned count; };

static void create(struct table *t, unsigned count) {
    uint8_t bytes = count * 4; /* MISTAKE */
    t->count = count;
    t->cells = malloc(bytes);
}

static void fill(struct table *t) {
    for (unsigned i = 0; i < t->count; i++) t->cells[i] = 0;
}

int main(int argc, char **argv) {
    struct table t;
    create(&t, 64 + argc);
    fill(&t);
    free(t.cells);
}
