/* A job keeps a pointer into a small cache, and a late job finds its slot given to another user. */
#include <assert.h>

struct user { int id, fee; };
struct job { int due, owner; const struct user *user; };

static struct user slots[8];
static struct job jobs[16];
static int victim, pending;
static long reserved;

static const struct user *look_up(int id) {
    for (int i = 0; i < 8; i++)
        if (slots[i].id == id) return &slots[i];
    struct user *slot = &slots[victim++ % 8];
    slot->id = id;
    slot->fee = 10 + id % 7;
    return slot;
}

static int fee_of(const struct user *user) { return user->fee; }

static void submit(int owner, int due) {
    const struct user *user = look_up(owner);
    reserved += fee_of(user);
    jobs[pending++] = (struct job){due, owner, user}; /* MISTAKE */
}

static void finish(int now) {
    int left = 0;
    for (int i = 0; i < pending; i++)
        if (jobs[i].due > now) jobs[left++] = jobs[i];
        else reserved -= fee_of(jobs[i].user);
    pending = left;
}

int main(void) {
    for (int now = 0; now < 400; now++) {
        submit(1 + now / 3, now + (now == 20 ? 40 : 2));
        finish(now);
    }
    finish(1000);
    assert(reserved == 0);
}
