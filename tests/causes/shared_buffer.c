/* A parser answers in a struct of its own, and the second answer overwrites the first. */
#include <stdio.h>
#include <stdlib.h>

struct moment { int hour, minute; };

static const struct moment *parse_moment(const char *text) {
    static struct moment answer;
    struct moment *m = &answer;
    m->hour = atoi(text);
    m->minute = atoi(text + 3);
    return m;
}

static int minutes(const struct moment *m) { return m->hour * 60 + m->minute; }

static int duration(const char *from, const char *to) {
    const struct moment *start = parse_moment(from); /* MISTAKE */
    const struct moment *end = parse_moment(to);
    return minutes(end) - minutes(start);
}

static int speed(int metres, int time) { return metres / time; }

int main(void) { printf("%d\n", speed(9000, duration("09:15", "10:45"))); }
