// A child that stops for a parent that cannot trace it ends the recording, which would otherwise hang.
// exit: 125
// says: PTRACE_TRACEME
#include "../check.h"
#include <sys/ptrace.h>

int main(void) {
  pid_t child = fork();
  if (child == 0) {
    ptrace(PTRACE_TRACEME, 0, 0, 0);
    _exit(raise(SIGSTOP));
  }
  CHECK(WIFSTOPPED(status_of(child)) && kill(child, SIGKILL) == 0);
}
