// A barrier comes between writing and reading, but none between reading and the next round's writing.
#include <pthread.h>
#include <stdio.h>

enum { THREADS = 3 };
static double errors[THREADS];
static pthread_barrier_t written;

static void *refine(void *argument) {
    long me = (long)argument;
    double total = 1;
    for (int round = 0; round < 5; round++) {
        errors[me] = total / (4 + me); // BUG
        pthread_barrier_wait(&written);
        total = 0;
        for (int i = 0; i < THREADS; i++) total += errors[i]; // BUG
    }
    printf("%f\n", total);
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    pthread_barrier_init(&written, NULL, THREADS);
    for (long i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, refine, (void *)i);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}
