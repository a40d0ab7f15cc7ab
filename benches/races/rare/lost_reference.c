// The reference count is not atomic. The window is between one load and its store.
#include <assert.h>
#include <pthread.h>

enum { THREADS = 3 };
static struct { int references; unsigned seed; } font = {THREADS, 7};

static unsigned render(unsigned glyphs) {
    unsigned state = font.seed;
    while (glyphs--) state = state * 1664525 + 1013904223;
    return state;
}

static void *draw_page(void *glyphs) {
    render((long)glyphs);
    font.references--;
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    for (long i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, draw_page, (void *)(20000 + i * 90000));
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    assert(font.references == 0);
}
