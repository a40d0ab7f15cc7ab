// A private view of a file shows stores through a shared one, and truncation by name, until it is written itself.
#include "../check.h"

int main(void) {
  int fd = file_with("code", "0123456789");
  char *before = map(PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd);
  CHECK(truncate("code", 4) == 0 && truncate("code", PAGE) == 0 && strcmp(before, "0123") == 0);
  observe(before, 16);
  char *shared = map(PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd);
  char *after = map(PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE, fd);
  for (int value = 1; value < 4; value++) {
    emit_returning(shared, value);
    CHECK(call(before) == value && call(after) == value);
  }
  CHECK(mprotect(after, PAGE, PROT_READ | PROT_WRITE) == 0);
  after[1] = 9;
  CHECK(call(before) == 3);
  observe(after, 16);
  observe(shared, 16);
}
