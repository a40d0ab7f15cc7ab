// An event loop learns from an eventfd that a lookup in the background has finished.
#include <assert.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { LOOKUPS = 3 };
struct lookup { int number, done; char name[32]; pthread_t thread; };

static void *look_up(void *argument) {
    struct lookup *lookup = argument;
    usleep(500 * lookup->number);
    snprintf(lookup->name, sizeof lookup->name, "host-%d", lookup->number);
    eventfd_write(lookup->done, 1);
    return NULL;
}

int main(void) {
    struct lookup lookups[LOOKUPS];
    struct pollfd waits[LOOKUPS];
    for (int i = 0; i < LOOKUPS; i++) {
        lookups[i] = (struct lookup){.number = i, .done = eventfd(0, 0)};
        waits[i] = (struct pollfd){.fd = lookups[i].done, .events = POLLIN};
        pthread_create(&lookups[i].thread, NULL, look_up, &lookups[i]);
    }
    for (int left = LOOKUPS; left > 0;) {
        poll(waits, LOOKUPS, -1);
        for (int i = 0; i < LOOKUPS; i++) {
            eventfd_t count;
            if (!(waits[i].revents & POLLIN) || eventfd_read(waits[i].fd, &count)) continue;
            assert(strlen(lookups[i].name) == 6);
            left--;
        }
    }
    for (int i = 0; i < LOOKUPS; i++) pthread_join(lookups[i].thread, NULL);
}
