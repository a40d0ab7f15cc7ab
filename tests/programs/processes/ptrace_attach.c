// A process attaches to one that is not its child, in a blocking call, and job control stops that meanwhile.
#include "../ptrace.h"
#include <sys/prctl.h>

static volatile pid_t told_of;

static void on_child(int signal, siginfo_t *info, void *context) { told_of = info->si_pid; }

static int tracer(pid_t tracee) {
  siginfo_t info;
  FAILS(ptrace(PTRACE_ATTACH, getpid(), 0, 0), EPERM);
  FAILS(ptrace(PTRACE_CONT, tracee, 0, 0), ESRCH);
  handle(SIGCHLD, on_child, SA_RESTART);
  wait_until_asleep(tracee);
  SKIP_UNLESS(ptrace(PTRACE_SEIZE, tracee, 0, 0) == 0 || errno != EPERM, "attaching is not permitted here");
  CHECK(waitpid(tracee, NULL, WNOHANG) == 0);
  FAILS(ptrace(PTRACE_GETREGS, tracee, 0, &info), ESRCH);
  CHECK(go(PTRACE_INTERRUPT, tracee, 0) == EVENT(PTRACE_EVENT_STOP) && registers_of(tracee).orig_rax == SYS_read);
  while (told_of != tracee) usleep(1000);

  CHECK(kill(tracee, SIGSTOP) == 0 && go(PTRACE_CONT, tracee, 0) == STOP(SIGSTOP));
  CHECK(go(PTRACE_CONT, tracee, SIGSTOP) == STOP(SIGSTOP | PTRACE_EVENT_STOP << 8));
  CHECK(ptrace(PTRACE_LISTEN, tracee, 0, 0) == 0 && kill(tracee, SIGCONT) == 0);
  CHECK(next_status(tracee) == EVENT(PTRACE_EVENT_STOP) && go(PTRACE_CONT, tracee, 0) == STOP(SIGCONT));
  CHECK(ptrace(PTRACE_DETACH, tracee, 0, 0) == 0);

  CHECK(ptrace(PTRACE_ATTACH, tracee, 0, 0) == 0 && waitid(P_PID, tracee, &info, WSTOPPED) == 0);
  CHECK(info.si_pid == tracee && info.si_code == CLD_TRAPPED && info.si_status == SIGSTOP);
  // Its death lets the tracee go.
  return 0;
}

int main(void) {
  int to_tracee[2], from_tracee[2];
  char byte;
  CHECK(pipe(to_tracee) == 0 && pipe(from_tracee) == 0);
  pid_t tracee = fork();
  if (tracee == 0) {
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    return write(from_tracee[1], "x", 1) != 1 || read(to_tracee[0], &byte, 1) != 1 || byte != 'y';
  }
  CHECK(read(from_tracee[0], &byte, 1) == 1);
  pid_t child = fork();
  if (child == 0) return tracer(tracee);
  int status = status_of(child);
  CHECK(write(to_tracee[1], "y", 1) == 1);
  succeeds(tracee);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}
