// An early return skips the set-up, and the clean-up frees what was never set.
// builds: gcc -O0, clang -O0
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct request { char *path; int flags; };

static void release(void *p) { free(p); }

static int request_start(struct request *r, const char *path, int flags) {
    if (flags < 0) return -1; // MISTAKE
    r->path = strdup(path);
    r->flags = flags;
    return 0;
}

static void request_end(struct request *r) { release(r->path); }

static void banner(void) {
    char line[256];
    memset(line, '=', sizeof line);
    printf("%.10s\n", line);
}

static int run(int flags) {
    struct request r;
    int result = request_start(&r, "notes.txt", flags);
    request_end(&r);
    return result;
}

int main(void) {
    banner();
    return run(-1) != -1;
}
