// bug: data-race
#include <stdatomic.h>

#include "turns.h"

atomic_int ready;
int *config;

void *load(void *id) {
    atomic_store_explicit(&ready, 1, memory_order_release);
    sleep(1000);
    config = calloc(1, sizeof *config); // raced_at suspect
    return 0;
}

int main(void) {
    pthread_t loader;
    pthread_create(&loader, 0, load, 0);
    while (!atomic_load_explicit(&ready, memory_order_acquire))
        usleep(200);
    return *config; // used_at
}
