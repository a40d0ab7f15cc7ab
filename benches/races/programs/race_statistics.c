// The queue is guarded, and the statistics beside it are not.
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

enum { THREADS = 3, FILES = 30 };
static pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;
static int next_file;
static struct { long bytes; } statistics;

static int take_file(void) {
    pthread_mutex_lock(&queue_lock);
    int file = next_file < FILES ? next_file++ : -1;
    pthread_mutex_unlock(&queue_lock);
    return file;
}

static void *download(void *unused) {
    for (int file; (file = take_file()) >= 0;) {
        usleep(300);
        statistics.bytes += 1000 + file; // BUG
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, download, NULL);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    printf("%ld bytes\n", statistics.bytes);
}
