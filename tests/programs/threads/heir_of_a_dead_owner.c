// A thread exits with a priority-inheriting futex. Its waiter takes that inside the kernel, while a third thread looks on.
#include "../check.h"
#include <linux/futex.h>

static volatile uint32_t word;
static volatile int heir;

static void *own(void *unused) {
  word = gettid();
  while (!(word & FUTEX_WAITERS)) sched_yield();
  return NULL;
}

static void *inherit(void *unused) {
  while (!word) sched_yield();
  heir = gettid();
  CHECK(syscall(SYS_futex, &word, FUTEX_LOCK_PI_PRIVATE, 0, NULL) == 0);
  return NULL;
}

int main(void) {
  for (int round = 0; round < 5; round++) {
    word = heir = 0;
    pthread_t owner = start(own, NULL), waiter = start(inherit, NULL);
    while (!heir || (word & FUTEX_TID_MASK) != heir) {}
    join(owner), join(waiter);
    CHECK(word & FUTEX_OWNER_DIED);
  }
}
