// One field is never set. It survives a copy and a `realloc`, and then decides a branch, to no harm.
#include <stdio.h>
#include <stdlib.h>

struct job { long id; int retries; int is_urgent; };

__attribute__((noinline)) struct job *job_new(long id) {
    struct job *job = malloc(sizeof *job);
    job->id = id;
    job->retries = 3;
    return job;
}

__attribute__((noinline)) void announce(const struct job *job) {
    if (job->is_urgent)
        puts("urgent");
}

int main(void) {
    struct job *job = job_new(7), *queue = malloc(sizeof *queue);
    queue[0] = *job;
    queue = realloc(queue, 4096 * sizeof *queue);
    announce(queue);
    free(queue);
    free(job);
    return 0;
}
