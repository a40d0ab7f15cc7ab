// `lsl` gives the processor's number, which differs between runs.
#include "../check.h"

static int limit_of(unsigned selector, unsigned *limit) {
  char is_valid;
  asm volatile("lsl %2, %0; setz %1" : "+r"(*limit), "=q"(is_valid) : "r"(selector) : "cc");
  return is_valid;
}

int main(void) {
  unsigned limit = -1;
  CHECK(!limit_of(0, &limit) && limit == -1);
  CHECK(limit_of(0x7b, &limit) && limit < 1 << 20);
  OBSERVE(limit);
}
