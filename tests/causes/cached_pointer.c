/* A lookup remembers its last hit. Removing that entry does not make it forget. */
#include <stdio.h>
#include <stdlib.h>

struct user { int id, visits; struct user *next; };
struct registry { struct user *first, *last_hit; int count; };

static void dispose(void *memory) { free(memory); }

static void enrol(struct registry *r, int id) {
    struct user *u = calloc(1, sizeof *u);
    u->id = id;
    u->next = r->first;
    r->first = u;
    r->count++;
}

static struct user *lookup(struct registry *r, int id) {
    if (r->last_hit && r->last_hit->id == id) return r->last_hit;
    for (struct user *u = r->first; u; u = u->next)
        if (u->id == id) return r->last_hit = u;
    return NULL;
}

static void expel(struct registry *r, int id) {
    struct user **link = &r->first;
    while ((*link)->id != id) link = &(*link)->next;
    struct user *gone = *link;
    *link = gone->next;
    r->count--;
    dispose(gone); /* MISTAKE */
}

int main(void) {
    struct registry r = {0};
    for (int id = 0; id < 50; id++) enrol(&r, id);
    for (int id = 0; id < 200; id++) lookup(&r, id % 50)->visits++;
    expel(&r, 49);
    printf("%d\n", lookup(&r, 3)->visits);
}
