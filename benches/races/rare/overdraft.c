// The balance is checked under the lock and spent under the lock, but not under the same hold of it.
#include <assert.h>
#include <pthread.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static long balance = 100;

static unsigned check_signature(unsigned rounds) {
    unsigned state = 1;
    while (rounds--) state = state * 1664525 + 1013904223;
    return state;
}

static long add(long amount) {
    pthread_mutex_lock(&mutex);
    long after = balance += amount;
    pthread_mutex_unlock(&mutex);
    return after;
}

static long current(void) {
    pthread_mutex_lock(&mutex);
    long now = balance;
    pthread_mutex_unlock(&mutex);
    return now;
}

static void *withdraw(void *rounds) {
    check_signature((long)rounds);
    if (current() >= 80) add(-80);
    return NULL;
}

int main(void) {
    pthread_t first, second;
    pthread_create(&first, NULL, withdraw, (void *)30000);
    pthread_create(&second, NULL, withdraw, (void *)300000);
    pthread_join(first, NULL);
    pthread_join(second, NULL);
    assert(balance >= 0);
}
