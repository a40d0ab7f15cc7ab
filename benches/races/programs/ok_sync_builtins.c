// Code from before C11: a spinlock and a reference count on plain ints, by the __sync builtins.
#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

enum { THREADS = 3, BUCKETS = 8 };
struct histogram { int references, lock, buckets[BUCKETS]; };

static void count(struct histogram *histogram, int value) {
    for (int spins = 0; __sync_lock_test_and_set(&histogram->lock, 1); spins++)
        if (spins < 100) __builtin_ia32_pause();
        else sched_yield();
    histogram->buckets[value % BUCKETS]++;
    __sync_lock_release(&histogram->lock);
}

static void release(struct histogram *histogram) {
    if (__sync_sub_and_fetch(&histogram->references, 1) > 0) return;
    assert(histogram->buckets[0] == THREADS * 10);
    free(histogram);
}

static void *measure(void *histogram) {
    for (int value = 0; value < 10 * BUCKETS; value++) count(histogram, value);
    release(histogram);
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    struct histogram *histogram = calloc(1, sizeof *histogram);
    histogram->references = 1;
    for (int i = 0; i < THREADS; i++) {
        __sync_fetch_and_add(&histogram->references, 1);
        pthread_create(&threads[i], NULL, measure, histogram);
    }
    release(histogram);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}
