// A fork wipes a droppable mapping.
#include "../check.h"

#define DROPPABLE 8

int main(void) {
  volatile char *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, DROPPABLE | MAP_ANONYMOUS, -1, 0);
  SKIP_UNLESS(page != MAP_FAILED, "MAP_DROPPABLE needs Linux 6.11");
  page[0] = 7;
  pid_t child = fork();
  if (child == 0) _exit(page[0]);
  succeeds(child);
}
