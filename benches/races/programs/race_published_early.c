// A job is put in the queue, and then given its last field.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

struct job { int pages, copies; };
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t queued = PTHREAD_COND_INITIALIZER;
static struct job *waiting;

static void *printer(void *unused) {
    pthread_mutex_lock(&mutex);
    while (!waiting) pthread_cond_wait(&queued, &mutex);
    struct job *job = waiting;
    pthread_mutex_unlock(&mutex);
    printf("%d sheets\n", job->pages * job->copies); // BUG
    return NULL;
}

static struct job *submit(int pages) {
    struct job *job = malloc(sizeof *job);
    *job = (struct job){.pages = pages, .copies = 1};
    pthread_mutex_lock(&mutex);
    waiting = job;
    pthread_cond_signal(&queued);
    pthread_mutex_unlock(&mutex);
    return job;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, printer, NULL);
    struct job *job = submit(12);
    job->copies = 3; // BUG
    pthread_join(thread, NULL);
    free(job);
}
