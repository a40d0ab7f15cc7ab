/* Of two constructors, one forgets a field. */
#include <stdio.h>
#include <stdlib.h>

struct shape { int sides; double size; const char *label; };

static void *allocate(size_t size) {
    void *memory = calloc(1, size);
    if (!memory) abort();
    return memory;
}

static struct shape *square(double size) {
    struct shape *s = allocate(sizeof *s);
    s->sides = 4;
    s->size = size;
    s->label = "square";
    return s;
}

static struct shape *triangle(double size) {
    struct shape *s = allocate(sizeof *s);
    s->sides = 3; /* MISTAKE */
    s->size = size;
    return s;
}

static char initial(const struct shape *s) { return s->label[0]; }

static void draw(struct shape **all, int count) {
    for (int i = 0; i < count; i++) putchar(initial(all[i]));
}

int main(void) {
    struct shape *all[30];
    for (int i = 0; i < 30; i++) all[i] = i % 10 == 7 ? triangle(i) : square(i);
    draw(all, 30);
}
