// A sampler hands readings to a consumer through a ring with one writer for each index.
#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdbool.h>

enum { SLOTS = 16, READINGS = 300 };
struct reading { long time; double value; };
struct ring { atomic_size_t head, tail; struct reading slots[SLOTS]; };

static bool ring_push(struct ring *ring, struct reading reading) {
    size_t head = atomic_load_explicit(&ring->head, memory_order_relaxed);
    if (head - atomic_load_explicit(&ring->tail, memory_order_acquire) == SLOTS) return false;
    ring->slots[head % SLOTS] = reading;
    atomic_store_explicit(&ring->head, head + 1, memory_order_release);
    return true;
}

static bool ring_pop(struct ring *ring, struct reading *reading) {
    size_t tail = atomic_load_explicit(&ring->tail, memory_order_relaxed);
    if (tail == atomic_load_explicit(&ring->head, memory_order_acquire)) return false;
    *reading = ring->slots[tail % SLOTS];
    atomic_store_explicit(&ring->tail, tail + 1, memory_order_release);
    return true;
}

static void *sample(void *ring) {
    for (long time = 0; time < READINGS; time++)
        while (!ring_push(ring, (struct reading){time, time * 0.5})) sched_yield();
    return NULL;
}

int main(void) {
    struct ring ring = {0};
    pthread_t sampler;
    pthread_create(&sampler, NULL, sample, &ring);
    for (long time = 0; time < READINGS; time++) {
        struct reading reading;
        while (!ring_pop(&ring, &reading)) sched_yield();
        assert(reading.time == time && reading.value == time * 0.5);
    }
    pthread_join(sampler, NULL);
}
