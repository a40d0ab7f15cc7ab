// A parent sees its child's syscalls, changes them and answers them, and follows it through a fork and an exec.
#include "../ptrace.h"

#define AT_SYSCALL STOP(SIGTRAP | 0x80)

static void run_to(int request, pid_t tracee, long number) {
  do CHECK(go(request, tracee, 0) == AT_SYSCALL);
  while (registers_of(tracee).orig_rax != number);
}

static unsigned long message_of(pid_t tracee) {
  unsigned long message;
  CHECK(ptrace(PTRACE_GETEVENTMSG, tracee, 0, &message) == 0);
  return message;
}

int main(int argc, char **argv) {
  if (argc > 1) return 9;
  int ends[2];
  CHECK(pipe(ends) == 0);
  pid_t child = fork_traced(PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEFORK | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT);
  if (child == 0) {
    char byte;
    CHECK(syscall(SYS_getuid) == getpid() + 1 && syscall(SYS_exit, 1) == 1234);
    CHECK(read(ends[0], &byte, 1) == 1);
    mask(SIG_BLOCK, SIGCHLD);
    if (fork() == 0) abort();
    execl(argv[0], argv[0], "again", NULL);
  }
  run_to(PTRACE_SYSCALL, child, SYS_getuid);
  SET_REGISTER(child, regs.orig_rax, SYS_getpid);
  CHECK(go(PTRACE_SYSCALL, child, 0) == AT_SYSCALL && registers_of(child).rax == child);
  SET_REGISTER(child, regs.rax, child + 1);
  run_to(PTRACE_SYSCALL, child, SYS_exit);
  SET_REGISTER(child, regs.orig_rax, -1);
  SET_REGISTER(child, regs.rax, 1234);

  // A signal ends the call, which begins again when the signal is dropped.
  run_to(PTRACE_SYSCALL, child, SYS_read);
  CHECK(kill(child, SIGUSR1) == 0 && go(PTRACE_SYSCALL, child, 0) == AT_SYSCALL && registers_of(child).rax == -512);
  CHECK(go(PTRACE_SYSCALL, child, 0) == STOP(SIGUSR1));
  CHECK(go(PTRACE_SYSCALL, child, 0) == AT_SYSCALL && registers_of(child).orig_rax == SYS_read);
  CHECK(write(ends[1], "x", 1) == 1);

  CHECK(go(PTRACE_CONT, child, 0) == EVENT(PTRACE_EVENT_FORK));
  pid_t grandchild = message_of(child);
  CHECK(next_status(grandchild) == STOP(SIGSTOP) && go(PTRACE_CONT, grandchild, 0) == STOP(SIGABRT));
  CHECK(go(PTRACE_CONT, grandchild, SIGABRT) == EVENT(PTRACE_EVENT_EXIT));
  CHECK(WTERMSIG(go(PTRACE_CONT, grandchild, 0)) == SIGABRT);
  FAILS(waitpid(grandchild, NULL, __WALL), ECHILD);

  CHECK(go(PTRACE_CONT, child, 0) == EVENT(PTRACE_EVENT_EXEC));
  CHECK(go(PTRACE_CONT, child, 0) == EVENT(PTRACE_EVENT_EXIT) && message_of(child) == 9 << 8);
  CHECK(go(PTRACE_CONT, child, 0) == 9 << 8);
}
