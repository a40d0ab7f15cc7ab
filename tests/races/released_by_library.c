/* As a thread ends, libc calls the destructors of its keys in order. The first lets the other thread free the job. */
#include <semaphore.h>

#include "turns.h"

pthread_key_t keys[2];
struct job { sem_t done; long result; } *job;

void use(void *own) {
    await(1);
    ((struct job *)own)->result = 1;
}

void *work(void *id) {
    pthread_setspecific(keys[0], &job->done);
    pthread_setspecific(keys[1], job);
    return 0;
}

void *collect(void *id) {
    sem_wait(&job->done);
    free(job);
    reach(1);
    return 0;
}

int main(void) {
    job = calloc(1, sizeof *job);
    sem_init(&job->done, 0, 0);
    pthread_key_create(&keys[0], (void (*)(void *))sem_post);
    pthread_key_create(&keys[1], use);
    both(work, collect);
}
