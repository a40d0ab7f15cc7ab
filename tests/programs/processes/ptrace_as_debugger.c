// A parent sets breakpoints in its child, steps it, and changes its memory and registers.
#include "../ptrace.h"
#include <asm/prctl.h>

static volatile long watched, given;

long twice(long);
asm("twice: mov %rdi, %rax; nop; add %rdi, %rax; ret");

static void on_signal(int signal, siginfo_t *info, void *context) { given = signal; }

static int debuggee(void) {
  CHECK(twice(1) == 42 && given == 7);
  OBSERVE(given);
  watched = 1;
  CHECK(twice(2) == 4);
  handle(SIGUSR2, on_signal, 0);
  raise(SIGUSR1);
  CHECK(given == SIGUSR2);
  double in_register = 1;
  asm volatile("movsd %0, %%xmm5; int3; movsd %%xmm5, %0" : "+m"(in_register) : : "xmm5");
  OBSERVE(in_register);
  return in_register == 2.5 ? 5 : 1;
}

int main(void) {
  pid_t child = fork_traced(0);
  if (child == 0) return debuggee();
  long thread_pointer;
  CHECK(ptrace(PTRACE_ARCH_PRCTL, child, &thread_pointer, ARCH_GET_FS) == 0 && thread_pointer == pthread_self());
  CHECK(ptrace(PTRACE_ARCH_PRCTL, child, &given, ARCH_SET_GS) == 0 && registers_of(child).gs_base == (long)&given);
  long code = ptrace(PTRACE_PEEKTEXT, child, twice, 0);
  CHECK(code == *(long *)twice && ptrace(PTRACE_POKETEXT, child, twice, (code & ~0xffl) | 0xcc) == 0);
  FAILS(ptrace(PTRACE_POKEDATA, child, 8, 0), EIO);
  CHECK(go(PTRACE_CONT, child, 0) == STOP(SIGTRAP) && registers_of(child).rip == (long)twice + 1);
  CHECK(ptrace(PTRACE_POKETEXT, child, twice, code) == 0 && ptrace(PTRACE_POKEDATA, child, &given, 7) == 0);
  SET_REGISTER(child, regs.rip, twice);
  SET_REGISTER(child, regs.rdi, 21);
  CHECK(go(PTRACE_SINGLESTEP, child, 0) == STOP(SIGTRAP) && registers_of(child).rip == (long)twice + 3);
  CHECK(go(PTRACE_SINGLESTEP, child, 0) == STOP(SIGTRAP) && registers_of(child).rip == (long)twice + 4);

  SET_REGISTER(child, u_debugreg[0], &watched);
  SET_REGISTER(child, u_debugreg[7], 0x10001);
  CHECK(go(PTRACE_CONT, child, 0) == STOP(SIGTRAP) && ptrace(PTRACE_PEEKDATA, child, &watched, 0) == 1);
  SET_REGISTER(child, u_debugreg[1], twice);
  SET_REGISTER(child, u_debugreg[7], 4);
  CHECK(go(PTRACE_CONT, child, 0) == STOP(SIGTRAP) && registers_of(child).rip == (long)twice);
  CHECK((ptrace(PTRACE_PEEKUSER, child, offsetof(struct user, u_debugreg[6]), 0) & 0xf) == 2);
  SET_REGISTER(child, u_debugreg[7], 0);

  siginfo_t info;
  CHECK(go(PTRACE_CONT, child, 0) == STOP(SIGUSR1));
  CHECK(ptrace(PTRACE_GETSIGINFO, child, 0, &info) == 0 && info.si_pid == child);
  CHECK(go(PTRACE_CONT, child, SIGUSR2) == STOP(SIGTRAP));
  struct user_fpregs_struct vectors;
  CHECK(ptrace(PTRACE_GETFPREGS, child, 0, &vectors) == 0);
  memcpy(&vectors.xmm_space[5 * 4], &(double){2.5}, 8);
  CHECK(ptrace(PTRACE_SETFPREGS, child, 0, &vectors) == 0);
  CHECK(go(PTRACE_DETACH, child, 0) == 5 << 8);
}
