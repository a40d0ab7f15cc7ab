// A mutex and a one-shot event, made straight from futex(2).
#include <assert.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { FREE, HELD, WANTED, THREADS = 3 };
static atomic_int mutex, started;
static int step, total;

static void futex(atomic_int *word, int operation, int value) {
    syscall(SYS_futex, word, operation | FUTEX_PRIVATE_FLAG, value, NULL);
}

static void lock(void) {
    int expected = FREE;
    if (atomic_compare_exchange_strong(&mutex, &expected, HELD)) return;
    while (atomic_exchange(&mutex, WANTED) != FREE) futex(&mutex, FUTEX_WAIT, WANTED);
}

static void unlock(void) {
    if (atomic_exchange_explicit(&mutex, FREE, memory_order_release) == WANTED) futex(&mutex, FUTEX_WAKE, 1);
}

static void *add(void *unused) {
    while (!atomic_load_explicit(&started, memory_order_acquire)) futex(&started, FUTEX_WAIT, 0);
    for (int i = 0; i < 50; i++) {
        lock();
        total += step;
        if (i % 16 == 0) sched_yield();
        unlock();
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, add, NULL);
    step = getpid() % 5 + 1;
    atomic_store_explicit(&started, 1, memory_order_release);
    futex(&started, FUTEX_WAKE, INT_MAX);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    assert(total == THREADS * 50 * step);
}
