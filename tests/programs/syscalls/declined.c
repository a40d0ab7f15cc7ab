// What cannot be recorded fails as it would on a kernel without it. A run that then fails says so.
// exit: 3
// says: a plain run may differ: clone3, io_setup, io_uring_setup, pkey_alloc, prctl(PR_SET_TSC), rseq, userfaultfd.
#include "../check.h"
#include <sys/prctl.h>
#include <sys/rseq.h>

int main(void) {
  long parameters[32] = {};
  CHECK(__rseq_size == 0);
  FAILS(syscall(SYS_io_uring_setup, 1, parameters), ENOSYS);
  FAILS(syscall(SYS_rseq, 0, 0, 0, 0), ENOSYS);
  FAILS(syscall(SYS_clone3, 0, 0), ENOSYS);
  FAILS(syscall(SYS_io_setup, 1, parameters), ENOSYS);
  FAILS(syscall(SYS_userfaultfd, 0), ENOSYS);
  FAILS(prctl(PR_SET_TSC, PR_TSC_SIGSEGV), EINVAL);
  FAILS(pkey_alloc(0, 0), ENOSPC);
  return 3;
}
