// Shutdown frees the log's state after a pause that is "long enough", and joins afterwards.
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct log { int lines; char path[32]; };
static sem_t closing;

static void *flush_at_close(void *argument) {
    struct log *log = argument;
    sem_wait(&closing);
    printf("flushed %d lines\n", log->lines); // BUG
    return NULL;
}

int main(void) {
    pthread_t flusher;
    struct log *log = calloc(1, sizeof *log);
    sem_init(&closing, 0, 0);
    pthread_create(&flusher, NULL, flush_at_close, log);
    log->lines = 3;
    sem_post(&closing);
    usleep(20000);
    free(log); // BUG
    pthread_join(flusher, NULL);
}
