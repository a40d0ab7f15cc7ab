// /proc/self/maps names the program's code and stack, and glibc finds the stack through it. What it shows
// as writable and anonymous is the program's to write, as a crash handler's memory test does.
#include "../check.h"

int main(void) {
  FILE *maps = fopen("/proc/self/maps", "r");
  char line[PAGE], rights[5];
  int found = 0;
  for (uintptr_t start, end; fgets(line, sizeof line, maps);) {
    CHECK(sscanf(line, "%lx-%lx %4s", &start, &end, rights) == 3);
    CHECK(strcmp(rights, "rwxp") != 0);
    if (start <= (uintptr_t)main && (uintptr_t)main < end) found += strcmp(rights, "r-xp") == 0;
    if (start <= (uintptr_t)line && (uintptr_t)line < end) found += strstr(line, "[stack]") != NULL;
  }
  CHECK(found == 2);
  pthread_attr_t attributes;
  void *base;
  size_t size;
  CHECK(pthread_getattr_np(pthread_self(), &attributes) == 0 && !pthread_attr_getstack(&attributes, &base, &size));
  CHECK((char *)base < line && line < (char *)base + size);
}
