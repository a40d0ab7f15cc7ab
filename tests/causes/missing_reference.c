/* One of two owners takes no reference, so the count reaches zero early. */
#include <stdio.h>
#include <stdlib.h>

struct image { int references, width; };
struct button { struct image *icon; };

static struct image *load(int width) {
    struct image *i = malloc(sizeof *i);
    *i = (struct image){1, width};
    return i;
}

static struct image *retain(struct image *i) {
    i->references++;
    return i;
}

static void release(struct image *i) {
    if (--i->references == 0) free(i);
}

static void set_icon(struct button *b, struct image *i) {
    b->icon = i; /* MISTAKE */
}

static void preview(struct image *i) { release(retain(i)); }

static int width_of(const struct button *b) { return b->icon->width; }

int main(void) {
    struct button b;
    for (int n = 0; n < 40; n++) {
        struct image *i = load(n);
        preview(i);
        if (n == 30) set_icon(&b, i);
        release(i);
    }
    printf("%d\n", width_of(&b));
}
