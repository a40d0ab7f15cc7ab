/* A worker resets a count that the main thread, much later, divides by. */
#include <pthread.h>
#include <stdio.h>

struct statistics { long total, samples; };
static struct statistics statistics;

static void add(struct statistics *s, long value) {
    s->total += value;
    s->samples++;
}

static void *rotate(void *argument) {
    struct statistics *s = argument;
    s->samples = 0; /* MISTAKE */
    return NULL;
}

static long mean(const struct statistics *s) { return s->total / s->samples; }

int main(void) {
    pthread_t worker;
    for (int i = 0; i < 100; i++) add(&statistics, i), mean(&statistics);
    pthread_create(&worker, NULL, rotate, &statistics);
    pthread_join(worker, NULL);
    for (volatile long i = 0; i < 3000000; i++) {}
    printf("%ld\n", mean(&statistics));
}
