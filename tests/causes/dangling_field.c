/* One path gives a buffer back and leaves the pointer to it. The usual clean-up frees it again. */
#include <stdlib.h>
#include <string.h>

struct connection { char *pending; size_t length; int errors; };

static void give_back(void *memory) { free(memory); }

static void queue(struct connection *c, const char *text) {
    c->pending = strdup(text);
    c->length = strlen(text);
}

static void flush(struct connection *c) {
    give_back(c->pending);
    c->pending = NULL;
    c->length = 0;
}

static void fail(struct connection *c) {
    give_back(c->pending); /* MISTAKE */
    c->length = 0;
    c->errors++;
}

static void hang_up(struct connection *c) {
    if (c->pending) give_back(c->pending);
}

int main(void) {
    struct connection c = {0};
    for (int turn = 0; turn < 40; turn++) {
        queue(&c, "hello");
        if (turn == 39) fail(&c);
        else flush(&c);
    }
    hang_up(&c);
}
