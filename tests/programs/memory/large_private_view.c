// A private view that is too large to be logged whole shows stores through a shared one, in parts touched before or not.
#include "../check.h"

int main(void) {
  long size = 100 << 20;
  int fd = file_with("large", "0123456789");
  CHECK(ftruncate(fd, size) == 0);
  volatile char *view = map(size, PROT_READ, MAP_PRIVATE, fd);
  CHECK(view[size / 2] == 0);
  volatile char *shared = map(size, PROT_READ | PROT_WRITE, MAP_SHARED, fd);
  for (long at = 0; at < size; at += size / 4) {
    CHECK(view[at] != 1);
    shared[at] = 1;
    CHECK(view[at] == 1);
    observe((char *)view + at, 16);
  }
}
