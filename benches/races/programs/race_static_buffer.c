// A helper returns its text in a static buffer, and two threads call it.
#include <pthread.h>
#include <stdio.h>

static const char *size_text(long bytes) {
    static char text[32];
    snprintf(text, sizeof text, "%ld KiB", bytes / 1024); // BUG
    return text;
}

static void *scan_disk(void *name) {
    for (long file = 1; file <= 3; file++) {
        char line[80];
        snprintf(line, sizeof line, "%s: %s", (char *)name, size_text(file * 70000)); // BUG
        puts(line);
    }
    return NULL;
}

int main(void) {
    pthread_t first, second;
    pthread_create(&first, NULL, scan_disk, "sda");
    pthread_create(&second, NULL, scan_disk, "sdb");
    pthread_join(first, NULL);
    pthread_join(second, NULL);
}
