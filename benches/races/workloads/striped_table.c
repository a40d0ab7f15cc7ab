// Threads hash the windows of one text, and count them in one table that has a lock for each stripe.
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>

enum { THREADS = 4, TEXT = 1 << 20, WINDOW = 96, SLOTS = 1 << 18, STRIPES = 64 };
static unsigned char text[TEXT + WINDOW];
static struct { uint32_t count, last_at; } slots[SLOTS];
static pthread_mutex_t stripes[STRIPES];

static void *count_windows(void *first) {
    for (long at = (long)first; at < TEXT; at += THREADS) {
        uint64_t hash = 0;
        for (int i = 0; i < WINDOW; i++) hash = (hash ^ text[at + i]) * 0x9e3779b97f4a7c15;
        size_t slot = (hash >> 32) % SLOTS;
        pthread_mutex_lock(&stripes[slot % STRIPES]);
        slots[slot].count++;
        slots[slot].last_at = at;
        pthread_mutex_unlock(&stripes[slot % STRIPES]);
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    uint32_t state = 1;
    for (size_t i = 0; i < sizeof text; i++) text[i] = (state = state * 1664525 + 1013904223) >> 24;
    for (int i = 0; i < STRIPES; i++) pthread_mutex_init(&stripes[i], NULL);
    for (long i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, count_windows, (void *)i);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    printf("%u\n", slots[0].count);
}
