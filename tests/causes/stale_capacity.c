/* Shrinking a buffer leaves its capacity as it was. */
#include <stdlib.h>

struct buffer { int *items; size_t length, capacity; };

static void push(struct buffer *b, int item) {
    if (b->length == b->capacity) {
        b->capacity = b->capacity * 2 + 4;
        b->items = realloc(b->items, b->capacity * sizeof *b->items);
    }
    b->items[b->length++] = item;
}

static void shrink(struct buffer *b, size_t length) {
    b->length = length;
    b->items = realloc(b->items, length * sizeof *b->items); /* MISTAKE */
}

int main(void) {
    struct buffer b = {0};
    for (int i = 0; i < 100; i++) push(&b, i);
    shrink(&b, 10);
    for (int i = 0; i < 100; i++) push(&b, i);
    free(b.items);
}
