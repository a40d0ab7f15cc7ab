/* A reversed condition spoils a list long before any check sees it. */
#include <assert.h>

struct span { int from, to; };
static struct span spans[64];
static int count;

static void merge_last(void) {
    struct span *last = &spans[count - 1], *before = last - 1;
    if (!(count > 1 && before->to >= last->from)) { /* MISTAKE */
        if (count == 1) return;
        before->to = last->to;
        count--;
    }
}

static void book(int from, int to) {
    spans[count++] = (struct span){from, to};
    merge_last();
}

static int is_booked(int minute) {
    for (int i = 0; i < count; i++)
        if (spans[i].from <= minute && minute < spans[i].to) return 1;
    return 0;
}

static int booked_minutes(void) {
    int total = 0;
    for (int minute = 0; minute < 1000; minute++) total += is_booked(minute);
    return total;
}

/* The rest of a test suite, which a failed run never reaches. */
#define CHECK(minute) assert(is_booked(minute) == ((minute) % 100 < 40));
#define CHECK_HOUR(n) CHECK(n) CHECK(n + 10) CHECK(n + 30) CHECK(n + 39) CHECK(n + 40) CHECK(n + 70)

int main(void) {
    for (int hour = 0; hour < 800; hour += 100) {
        book(hour, hour + 25);
        book(hour + 20, hour + 40);
    }
    assert(booked_minutes() == 320 && count == 8);
    CHECK_HOUR(0) CHECK_HOUR(100) CHECK_HOUR(200) CHECK_HOUR(300)
    CHECK_HOUR(400) CHECK_HOUR(500) CHECK_HOUR(600) CHECK_HOUR(700)
    return 0;
}
