/* A message is kept without a reference. Its pool takes it back, which no allocator sees. */
#include <stdio.h>
#include <string.h>

struct message { int references; const char *text; struct message *next_free; };

static struct message pool[4], *free_list, *history[8];
static int used, remembered;

static struct message *message_new(const char *text) {
    struct message *m = free_list ? free_list : &pool[used++];
    free_list = m->next_free;
    m->references = 1;
    m->text = text;
    return m;
}

static void message_drop(struct message *m) {
    if (--m->references > 0) return;
    m->text = NULL;
    m->next_free = free_list;
    free_list = m;
}

static void remember(struct message *m) {
    history[remembered++] = m; /* MISTAKE */
}

static void deliver(struct message *m) {
    m->references++;
    if (m->text[0] == '!') remember(m);
    message_drop(m);
}

static char initial(const struct message *m) { return m->text[0]; }

int main(void) {
    for (int n = 0; n < 50; n++) {
        struct message *m = message_new(n == 30 ? "!urgent" : "hello");
        deliver(m);
        message_drop(m);
    }
    printf("%c\n", initial(history[0]));
}
