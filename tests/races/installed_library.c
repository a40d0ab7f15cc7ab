/* Two threads store to one word inside zlib, which is stripped. Whether such a store is atomic cannot be told. */
#include <dlfcn.h>

#include "turns.h"

int (*set_buffer_size)(void *file, unsigned size);
void *file;

void *set(void *id) {
    await((long)id);
    set_buffer_size(file, 4096);
    reach((long)id + 1);
    return 0;
}

int main(void) {
    void *zlib = dlopen("libz.so.1", RTLD_NOW);
    void *(*open_file)(const char *path, const char *mode) = dlsym(zlib, "gzopen");
    set_buffer_size = dlsym(zlib, "gzbuffer");
    file = open_file("/dev/null", "r");
    both(set, set);
}
