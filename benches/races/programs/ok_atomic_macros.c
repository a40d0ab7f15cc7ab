// A list that one thread extends and others walk with no lock. Its fields have plain types.
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define load_acquire(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define store_release(place, value) __atomic_store_n(&(place), (value), __ATOMIC_RELEASE)

struct plugin { struct plugin *next; int number; char name[24]; };
static struct plugin *plugins;
static int all_loaded;

static void *list_plugins(void *unused) {
    int count, is_last;
    do {
        is_last = load_acquire(all_loaded);
        count = 0;
        for (struct plugin *it = load_acquire(plugins); it; it = load_acquire(it->next), count++)
            assert(it->number == count && it->name[0] == 'p');
        usleep(200);
    } while (!is_last);
    assert(count == 10);
    return NULL;
}

int main(void) {
    pthread_t readers[2];
    struct plugin **end = &plugins;
    for (int i = 0; i < 2; i++) pthread_create(&readers[i], NULL, list_plugins, NULL);
    for (int number = 0; number < 10; number++) {
        struct plugin *plugin = calloc(1, sizeof *plugin);
        plugin->number = number;
        snprintf(plugin->name, sizeof plugin->name, "plugin-%d", number);
        store_release(*end, plugin);
        end = &plugin->next;
        usleep(300);
    }
    store_release(all_loaded, 1);
    for (int i = 0; i < 2; i++) pthread_join(readers[i], NULL);
    for (struct plugin *next; plugins; plugins = next) {
        next = plugins->next;
        free(plugins);
    }
}
