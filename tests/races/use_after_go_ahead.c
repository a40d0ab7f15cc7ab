// bug: use-after-free
#include <stdatomic.h>

#include "turns.h"

struct job { long header[2]; atomic_int done; int result; } *job;

void *work(void *id) {
    struct job *own = job;
    atomic_store(&own->done, 1);
    await(1);
    return (void *)(long)own->result; // used_at suspect
}

void *collect(void *id) {
    while (!atomic_load(&job->done))
        usleep(200);
    free(job); // freed_at
    reach(1);
    return 0;
}

int main(void) {
    job = calloc(1, sizeof *job); // allocated_at
    both(work, collect);
}
