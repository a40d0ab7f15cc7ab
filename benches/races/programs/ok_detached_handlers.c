// A detached thread for each client. Later threads get the stacks of earlier ones.
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t idle = PTHREAD_COND_INITIALIZER;
static int active, bytes_sent;
static _Thread_local char last_reply[64];

static void *handle(void *client) {
    int length = snprintf(last_reply, sizeof last_reply, "hello, client %d", *(int *)client);
    puts(last_reply);
    pthread_mutex_lock(&mutex);
    bytes_sent += length;
    if (--active == 0) pthread_cond_signal(&idle);
    pthread_mutex_unlock(&mutex);
    free(client);
    return NULL;
}

int main(void) {
    pthread_attr_t detached;
    pthread_attr_init(&detached);
    pthread_attr_setdetachstate(&detached, PTHREAD_CREATE_DETACHED);
    for (int number = 0; number < 10; number++) {
        pthread_t thread;
        int *client = malloc(sizeof *client);
        *client = number;
        pthread_mutex_lock(&mutex);
        active++;
        pthread_mutex_unlock(&mutex);
        pthread_create(&thread, &detached, handle, client);
        usleep(400);
    }
    pthread_mutex_lock(&mutex);
    while (active > 0) pthread_cond_wait(&idle, &mutex);
    pthread_mutex_unlock(&mutex);
    assert(bytes_sent == 150);
    pthread_attr_destroy(&detached);
}
