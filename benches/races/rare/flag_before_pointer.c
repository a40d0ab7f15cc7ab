// The flag is set a few thousand instructions before the pointer that it vouches for.
#include <pthread.h>
#include <stdlib.h>

enum { ENTRIES = 300 };
static int is_ready, *table;

static unsigned work(unsigned rounds) {
    unsigned state = 1;
    while (rounds--) state = state * 1664525 + 1013904223;
    return state;
}

static void *load(void *unused) {
    work(200000);
    is_ready = 1;
    int *entries = malloc(ENTRIES * sizeof *entries);
    for (int i = 0; i < ENTRIES; i++) entries[i] = i;
    table = entries;
    return NULL;
}

int main(void) {
    pthread_t loader;
    pthread_create(&loader, NULL, load, NULL);
    work(20000);
    int first = is_ready ? table[0] : 0;
    pthread_join(loader, NULL);
    free(table);
    return first;
}
