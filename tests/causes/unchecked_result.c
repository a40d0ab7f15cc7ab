/* Every caller of a lookup but one expects it to fail. */
#include <stdio.h>
#include <string.h>

struct option { const char *name; int value; };
static struct option options[] = {{"width", 80}, {"height", 24}, {"depth", 8}};

static struct option *find(const char *name) {
    for (size_t i = 0; i < sizeof options / sizeof *options; i++)
        if (strcmp(options[i].name, name) == 0) return &options[i];
    return NULL;
}

static int value_or(const char *name, int fallback) {
    struct option *o = find(name);
    return o ? o->value : fallback;
}

static void show(const char *name) {
    printf("%d\n", find(name)->value); /* MISTAKE */
}

int main(int argc, char **argv) {
    int sum = 0;
    for (int i = 0; i < 60; i++) sum += value_or(i % 2 ? "width" : "margin", 1);
    show(argc > 1 ? argv[1] : "colour");
    return sum == 0;
}
