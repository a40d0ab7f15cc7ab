// Every thread is given the address of the same local, which the loop goes on to change.
#include <pthread.h>
#include <stdio.h>

enum { THREADS = 4 };
struct range { int from, to; };

static void *sum_range(void *argument) {
    struct range range = *(struct range *)argument; // BUG
    long sum = 0;
    for (int i = range.from; i < range.to; i++) sum += i;
    return (void *)sum;
}

int main(void) {
    pthread_t threads[THREADS];
    struct range range;
    long total = 0;
    for (int i = 0; i < THREADS; i++) {
        range = (struct range){i * 100, (i + 1) * 100}; // BUG
        pthread_create(&threads[i], NULL, sum_range, &range);
    }
    for (int i = 0; i < THREADS; i++) {
        void *sum;
        pthread_join(threads[i], &sum);
        total += (long)sum;
    }
    printf("%ld\n", total);
}
