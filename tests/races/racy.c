/* Each case has one race, on the variable that it is named for, and none does harm. */
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "turns.h"

long counter, between_prints, between_counts, wrong_lock, under_read_lock, published_early;
_Alignas(64) char copied[64], printed[64];
struct { unsigned low : 4, high : 4; } bits;
atomic_int calls, ready;
pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
int *freed;
volatile size_t length = 40;
_Thread_local volatile long seen;

void *count(void *id) {
    await((long)id);
    counter++;
    reach((long)id + 1);
    return 0;
}

void *print(void *id) {
    await((long)id);
    printf("before %p\n", id);
    between_prints++;
    printf("after %p\n", id);
    reach((long)id + 1);
    return 0;
}

void *keep_statistics(void *id) {
    await((long)id);
    atomic_fetch_add_explicit(&calls, 1, memory_order_relaxed);
    seen = length + 1;
    between_counts++;
    atomic_fetch_add_explicit(&calls, 1, memory_order_relaxed);
    reach((long)id + 1);
    return 0;
}

void *lock_own(void *id) {
    await((long)id);
    pthread_mutex_lock(&locks[(long)id]);
    wrong_lock++;
    pthread_mutex_unlock(&locks[(long)id]);
    reach((long)id + 1);
    return 0;
}

void *lock_to_read(void *id) {
    await((long)id);
    pthread_rwlock_rdlock(&rwlock);
    under_read_lock++;
    pthread_rwlock_unlock(&rwlock);
    reach((long)id + 1);
    return 0;
}

void *publish(void *id) {
    atomic_store_explicit(&ready, 1, memory_order_release);
    published_early = 7;
    reach(1);
    return 0;
}

void *subscribe(void *id) {
    await(1);
    if (atomic_load_explicit(&ready, memory_order_acquire))
        seen = published_early;
    return 0;
}

void *copy(void *id) {
    await((long)id);
    memcpy(copied, printed, length);
    reach((long)id + 1);
    return 0;
}

void *format(void *id) {
    snprintf(printed, sizeof printed, "%zu", length);
    reach(1);
    return 0;
}

void *show(void *id) {
    await(1);
    puts(printed);
    return 0;
}

void *set_bits(void *id) {
    await((long)id);
    if (id) bits.high = 1; else bits.low = 1;
    reach((long)id + 1);
    return 0;
}

void *use(void *id) {
    seen = *freed;
    reach(1);
    return 0;
}

void *release(void *id) {
    await(1);
    free(freed);
    return 0;
}

int main(void) {
    freed = calloc(1, sizeof *freed);
    both(count, count);
    both(print, print);
    both(keep_statistics, keep_statistics);
    both(lock_own, lock_own);
    both(lock_to_read, lock_to_read);
    both(publish, subscribe);
    both(copy, copy);
    both(format, show);
    both(set_bits, set_bits);
    both(use, release);
}
