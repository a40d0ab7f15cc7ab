// A fork wipes a droppable mapping. Nothing else does, since no trace could say when.
#include "../check.h"

#define DROPPABLE 8

int main(void) {
  volatile char *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, DROPPABLE | MAP_ANONYMOUS, -1, 0);
  CHECK(page != MAP_FAILED);
  page[0] = 7;
  pid_t child = fork();
  if (child == 0) _exit(page[0]);
  succeeds(child);
  madvise((char *)page, PAGE, MADV_PAGEOUT);
  CHECK(page[0] == 7);
}
