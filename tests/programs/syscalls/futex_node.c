// With FUTEX2_NUMA, the kernel stores a node's number in the word after the futex.
#include "../check.h"

enum { WAITV = 449, WAKE = 454, WAIT = 455, FLAGS = 2 | 4 | 128 };
static _Alignas(8) volatile int futexes[3][2] = {{0, -1}, {0, -1}, {0, -1}};

int main(void) {
  SKIP_UNLESS(syscall(WAKE, futexes[0], 0xffffffffUL, 1, FLAGS) == 0, "FUTEX2_NUMA needs Linux 6.16");
  FAILS(syscall(WAIT, futexes[1], 1, 0xffffffffUL, FLAGS, NULL, 0), EAGAIN);
  uint64_t waiter[] = {1, (uintptr_t)futexes[2], FLAGS};
  FAILS(syscall(WAITV, waiter, 1, 0, NULL, 0), EAGAIN);
  CHECK(futexes[0][1] >= 0 && futexes[1][1] >= 0 && futexes[2][1] >= 0);
  OBSERVE(futexes);
}
