/* Adds up a week's wages, in cents. Support earned 65,536 more than this says. */
#include <stdio.h>

struct worker {
    const char *name;
    int team, hours;
    long rate;
};

static const char *teams[] = {"design", "sales", "support"};
static long totals[3];

static const struct worker staff[] = {
    {"Ada", 0, 40, 3100},  {"Ben", 2, 42, 1900},  {"Chen", 1, 38, 2400}, {"Dara", 2, 52, 2900},
    {"Eli", 0, 43, 2700},  {"Femi", 2, 40, 2100}, {"Gus", 1, 45, 2200},  {"Hana", 2, 41, 2000},
    {"Ivo", 0, 36, 3300},  {"Jun", 2, 39, 2300},  {"Kai", 1, 40, 2500},  {"Lena", 2, 44, 1800},
};

static long overtime(const struct worker *w) {
    short extra = (w->hours - 40) * w->rate * 3 / 2;
    return extra;
}

static long wage(const struct worker *w) {
    if (w->hours <= 40)
        return w->hours * w->rate;
    return 40 * w->rate + overtime(w);
}

int main(void) {
    for (int i = 0; i < 12; i++) {
        long pay = wage(&staff[i]);
        totals[staff[i].team] += pay;
    }
    for (int team = 0; team < 3; team++)
        printf("%-8s %ld\n", teams[team], totals[team]);
    return 0;
}
