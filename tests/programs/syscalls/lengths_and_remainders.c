// What a call stores on the side: the length of a name that has no buffer, and the rest of a sleep that was stopped.
#include "../check.h"
#include <sys/prctl.h>

int main(void) {
  socklen_t len = 0;
  CHECK(getsockname(socket(AF_UNIX, SOCK_STREAM, 0), NULL, &len) == 0 && len > 0);
  OBSERVE(len);
  unsigned size = 0;
  CHECK(prctl(PR_SET_MM, PR_SET_MM_MAP_SIZE, &size, 0, 0) == 0 || errno == EINVAL || errno == EPERM);
  OBSERVE(size);

  pid_t child = fork();
  if (child == 0) {
    POISONED(struct timespec, left);
    CHECK(nanosleep(&(struct timespec){0, 40000000}, &left) == 0);
    OBSERVE(left);
    return 0;
  }
  usleep(15000);
  CHECK(kill(child, SIGSTOP) == 0 && waitid(P_PID, child, &(siginfo_t){}, WSTOPPED | WEXITED | WNOWAIT) == 0);
  CHECK(kill(child, SIGCONT) == 0);
  succeeds(child);
}
