// The handler is tested and then called, and another thread clears it when it has finished.
#include <pthread.h>
#include <stddef.h>
#include <unistd.h>

static int events;
static void count_event(void) { events++; }
static void (*handler)(void) = count_event;

static unsigned decode(unsigned bytes) {
    unsigned state = 1;
    while (bytes--) state = state * 1664525 + 1013904223;
    return state;
}

static void *unsubscribe(void *unused) {
    usleep(2000);
    handler = NULL;
    return NULL;
}

int main(void) {
    pthread_t subscriber;
    pthread_create(&subscriber, NULL, unsubscribe, NULL);
    for (int packet = 0; packet < 10; packet++) {
        decode(10000);
        if (handler) handler();
    }
    pthread_join(subscriber, NULL);
}
