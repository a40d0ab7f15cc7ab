// `batches ROUNDS KIB`: in each round, new threads fill and then sum a new buffer of that size.
// So ROUNDS sets the length of the run, and KIB how much is shared and live at a time.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { THREADS = 2 };
struct batch { pthread_barrier_t filled; pthread_mutex_t lock; long length, sum, cells[]; };
struct share { struct batch *batch; long first; };

static void *process(void *argument) {
    struct share *share = argument;
    struct batch *batch = share->batch;
    long length = batch->length, sum = 0;
    for (long i = share->first; i < length; i += THREADS) batch->cells[i] = i;
    pthread_barrier_wait(&batch->filled);
    for (long i = 0; i < length; i++) sum += batch->cells[i];
    pthread_mutex_lock(&batch->lock);
    batch->sum += sum;
    pthread_mutex_unlock(&batch->lock);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    long rounds = atol(argv[1]), bytes = atol(argv[2]) * 1024, total = 0;
    while (rounds--) {
        pthread_t threads[THREADS];
        struct share shares[THREADS];
        struct batch *batch = malloc(sizeof *batch + bytes);
        batch->length = bytes / sizeof(long);
        batch->sum = 0;
        pthread_barrier_init(&batch->filled, NULL, THREADS);
        pthread_mutex_init(&batch->lock, NULL);
        for (int i = 0; i < THREADS; i++) {
            shares[i] = (struct share){batch, i};
            pthread_create(&threads[i], NULL, process, &shares[i]);
        }
        for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
        total += batch->sum;
        pthread_barrier_destroy(&batch->filled);
        pthread_mutex_destroy(&batch->lock);
        free(batch);
    }
    printf("%ld\n", total);
}
