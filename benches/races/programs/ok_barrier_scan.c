// A prefix sum in phases, with a barrier between them.
#include <assert.h>
#include <pthread.h>

enum { THREADS = 4, EACH = 50 };
static long numbers[THREADS * EACH], totals[THREADS], offsets[THREADS];
static pthread_barrier_t phase;

static void *scan(void *argument) {
    long me = (long)argument, *mine = numbers + me * EACH;
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < EACH; i++) mine[i] = 1 + (i ? mine[i - 1] : 0);
        totals[me] = mine[EACH - 1];
        if (pthread_barrier_wait(&phase) == PTHREAD_BARRIER_SERIAL_THREAD)
            for (int i = 1; i < THREADS; i++) offsets[i] = offsets[i - 1] + totals[i - 1];
        pthread_barrier_wait(&phase);
        for (int i = 0; i < EACH; i++) mine[i] += offsets[me];
        pthread_barrier_wait(&phase);
        assert(numbers[THREADS * EACH - 1] == THREADS * EACH);
        pthread_barrier_wait(&phase);
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    pthread_barrier_init(&phase, NULL, THREADS);
    for (long i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, scan, (void *)i);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&phase);
}
