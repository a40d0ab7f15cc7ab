// A leak fails the run when AddressSanitizer is linked into the program, and a child's is its own.
// flags: -fsanitize=address -static-libasan
// exit: 1
// says: 300 byte(s) leaked in 1 allocation(s)
#include "../check.h"

const char *__asan_default_options(void) { return "symbolize=0"; }

static void *leak(void *size) {
  void *volatile chunk = malloc((size_t)size);
  return chunk = NULL;
}

static int status_after_leaking(size_t size) {
  pid_t child = fork();
  if (child == 0) exit(size && join(start(leak, (void *)size)));
  return WEXITSTATUS(status_of(child));
}

int main(void) {
  if (status_after_leaking(0) != 0 || status_after_leaking(20) != 1) _exit(2);
  join(start(leak, (void *)300));
}
