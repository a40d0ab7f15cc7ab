// A job goes to a worker through a pipe, and its result comes back through a file.
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

struct job { int id; unsigned char slot; };
static int queue[2];
static FILE *results;
static const char *const labels[300] = {[13 ... 299] = "done"};

static void submit(int id, int slot) {
    struct job job = {id, slot}; // MISTAKE: a slot can be over 255
    if (write(queue[1], &job, sizeof job) < 0)
        _exit(2);
}

static void *work(void *unused) {
    for (struct job job; read(queue[0], &job, sizeof job) > 0;) {
        long slot = job.slot;
        fwrite(&slot, sizeof slot, 1, results);
    }
    return unused;
}

static void show(long slot) {
    assert(labels[slot]);
    puts(labels[slot]);
}

int main(void) {
    pthread_t worker;
    if (pipe(queue) || !(results = tmpfile()))
        return 2;
    pthread_create(&worker, NULL, work, NULL);
    for (int id = 0; id < 14; id++)
        submit(id, 120 + id * 11);
    close(queue[1]);
    pthread_join(worker, NULL);
    rewind(results);
    for (long slot; fread(&slot, sizeof slot, 1, results);)
        show(slot);
}
