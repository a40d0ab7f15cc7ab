// bug: atomicity-violation
#include <assert.h>

#include "turns.h"

pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
long balance = 100;

__attribute__((noinline)) long get(void) {
    pthread_mutex_lock(&lock);
    long value = balance;
    pthread_mutex_unlock(&lock);
    return value;
}

__attribute__((noinline)) void set(long value) {
    pthread_mutex_lock(&lock);
    balance = value;
    pthread_mutex_unlock(&lock);
}

void *withdraw(void *id) {
    long have = get(); // read_at suspect
    reach(1);
    await(2);
    set(have - 30); // used_at
    return 0;
}

void *deposit(void *id) {
    await(1);
    pthread_mutex_lock(&lock);
    balance += 50; // changed_at
    pthread_mutex_unlock(&lock);
    reach(2);
    return 0;
}

int main(void) {
    both(withdraw, deposit);
    assert(balance == 120);
}
