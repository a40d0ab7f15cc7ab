/* A caller gives a shared helper a buffer, and a length that is too great for it. */
#include <stdlib.h>
#include <string.h>

static void copy(void *to, const char *from, size_t count) { memcpy(to, from, count); }

static void keep_title(const char *text, size_t length) {
    char *title = malloc(length + 1);
    copy(title, text, length);
    free(title);
}

static void keep_key(const char *text, size_t length) {
    char *key = malloc(4);
    if (length <= 6) copy(key, text, length); /* MISTAKE */
    free(key);
}

int main(int argc, char **argv) {
    if (argc > 1) keep_title(argv[1], strlen(argv[1]));
    keep_key("abcdef", 6);
}
