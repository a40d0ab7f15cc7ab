// bug: assertion-failure
#include <assert.h>
#include <pthread.h>

enum { IDLE, DONE, FAILED } state;

void *work(void *unused) {
    state = FAILED;
    return 0;
}

int main(void) {
    if (state == IDLE) {
        pthread_t worker;
        pthread_create(&worker, 0, work, 0);
        pthread_join(worker, 0);
        assert(state == DONE); // raised_at
    }
}
