// A lock-free stack of spare buffers. The top carries a count, so that a stale pop fails.
#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { BUFFERS = 3, NONE = 0xffff, THREADS = 4 };
static struct { _Atomic uint32_t next; int uses; char text[48]; } buffers[BUFFERS];
static _Atomic uint64_t top = NONE;

static uint64_t replacing(uint64_t old, uint32_t index) { return ((old >> 32) + 1) << 32 | index; }

static void give_back(uint32_t index) {
    uint64_t old = atomic_load_explicit(&top, memory_order_relaxed);
    do atomic_store_explicit(&buffers[index].next, (uint32_t)old, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(&top, &old, replacing(old, index)));
}

static uint32_t borrow(void) {
    for (;; sched_yield()) {
        uint64_t old = atomic_load_explicit(&top, memory_order_acquire);
        uint32_t index = (uint32_t)old;
        if (index == NONE) continue;
        uint32_t next = atomic_load_explicit(&buffers[index].next, memory_order_relaxed);
        if (atomic_compare_exchange_weak(&top, &old, replacing(old, next))) return index;
    }
}

static void *format_numbers(void *unused) {
    for (int number = 0; number < 40; number++) {
        uint32_t index = borrow();
        snprintf(buffers[index].text, sizeof buffers[index].text, "%d", number);
        if (number % 8 == 0) sched_yield();
        assert(atoi(buffers[index].text) == number);
        buffers[index].uses++;
        give_back(index);
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    for (int i = 0; i < BUFFERS; i++) give_back(i);
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, format_numbers, NULL);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    assert(buffers[0].uses + buffers[1].uses + buffers[2].uses == THREADS * 40);
}
