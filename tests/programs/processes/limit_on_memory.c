// The recorder's own addresses do not count toward a limit that the program sets.
#include "../check.h"
#include <sys/resource.h>

#define LIMIT (64 << 20)

int main(int argc, char **argv) {
  struct rlimit limit;
  if (argc == 1) {
    CHECK(getrlimit(RLIMIT_AS, &limit) == 0);
    SKIP_UNLESS(limit.rlim_cur == RLIM_INFINITY, "memory is limited already");
    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){LIMIT, 2 * LIMIT}) == 0);
    CHECK(syscall(SYS_setrlimit, RLIMIT_DATA, &(struct rlimit){LIMIT, RLIM_INFINITY}) == 0);
    return execl(argv[0], argv[0], "limited", NULL);
  }
  CHECK(getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur == LIMIT && limit.rlim_max == 2 * LIMIT);
  CHECK(getrlimit(RLIMIT_DATA, &limit) == 0 && limit.rlim_cur == LIMIT && limit.rlim_max == RLIM_INFINITY);
  void *volatile fits = malloc(LIMIT / 2), *volatile too_much = malloc(LIMIT);
  CHECK(fits != NULL && too_much == NULL);
}
