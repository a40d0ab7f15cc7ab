// The untouched pages of a private mapping show what is later written to the file, by any process.
#include "../check.h"

int main(void) {
  int fd = file_with("data", "old");
  volatile char *page = map(PAGE, PROT_READ, MAP_PRIVATE, fd);
  CHECK(page[0] == 'o' && pwrite(fd, "new", 3, 0) == 3 && page[0] == 'n');
  CHECK(system("printf x | dd of=data conv=notrunc status=none") == 0 && page[0] == 'x' && page[1] == 'e');
  CHECK(system("printf y > data") == 0 && page[0] == 'y' && page[1] == 0);
  observe((const char *)page, PAGE);
}
