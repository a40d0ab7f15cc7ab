/* A size leaves no room for the terminator. The shared copying helper does as it is told. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *reserve(size_t size) { return malloc(size); }

static void put(char *to, const char *from, size_t count) {
    for (size_t i = 0; i < count; i++) to[i] = from[i];
}

static char *duplicate(const char *text) {
    char *copy = reserve(strlen(text) + 1);
    put(copy, text, strlen(text) + 1);
    return copy;
}

static char *join(const char *folder, const char *name) {
    char *path = reserve(strlen(folder) + strlen(name) + 1); /* MISTAKE */
    put(path, folder, strlen(folder));
    put(path + strlen(folder), "/", 1);
    put(path + strlen(folder) + 1, name, strlen(name) + 1);
    return path;
}

int main(void) {
    for (int i = 0; i < 40; i++) free(duplicate("notes"));
    puts(join("home", "notes"));
}
