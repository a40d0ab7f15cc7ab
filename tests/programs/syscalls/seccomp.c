// The program's own filters judge its calls, and not the recorder's.
#include "../check.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <ucontext.h>

static long install(struct sock_filter *code, int len, int flags) {
  return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &(struct sock_fprog){len, code});
}

// Takes `action` on a call whose first argument ends in the digit 7.
static void confine(int number, unsigned action, int flags) {
  struct sock_filter code[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 7),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args)),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, 0xf),
      BPF_STMT(BPF_ST, 3),
      BPF_STMT(BPF_LDX | BPF_MEM, 3),
      BPF_STMT(BPF_LD | BPF_IMM, 7),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_X, 0, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, action),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  };
  CHECK(install(code, sizeof code / sizeof *code, flags) == 0);
}

static void on_trap(int signal, siginfo_t *info, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  CHECK(info->si_code == 1 && info->si_errno == 5 && info->si_syscall == SYS_getuid);
  CHECK(registers[REG_RAX] == SYS_getuid && registers[REG_RIP] == (greg_t)info->si_call_addr);
  registers[REG_RAX] = 4242;
}

static volatile int is_confined;

static void *joins_in(void *unused) {
  while (!is_confined) usleep(1000);
  FAILS(syscall(SYS_getpid, 0x17), EDOM);
  confine(SYS_getgid, SECCOMP_RET_KILL_THREAD, 0);
  syscall(SYS_getgid, 7);
  abort();
}

int main(int argc, char **argv) {
  if (argc > 1) return syscall(SYS_getpid, 7) != -1;
  pid_t child = fork();
  if (child == 0) {
    // Under a container's own filter, strict mode is refused.
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) != 0) raise(SIGKILL);
    _exit(0);
  }
  CHECK(status_of(child) == SIGKILL);

  CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
  FAILS(install(&(struct sock_filter)BPF_STMT(BPF_JMP | BPF_JA, 0), 1, 0), EINVAL);
  FAILS(install(NULL, 1, 1 << 20), EINVAL);
  pthread_t thread = start(joins_in, NULL);
  confine(SYS_getpid, SECCOMP_RET_ERRNO | EDOM, SECCOMP_FILTER_FLAG_TSYNC);
  is_confined = 1;
  join(thread);
  CHECK(prctl(PR_GET_SECCOMP) == 2 && syscall(SYS_getpid, 8) > 0 && syscall(SYS_getgid, 7) >= 0);

  handle(SIGSYS, on_trap, 0);
  confine(SYS_getuid, SECCOMP_RET_TRAP | 5, 0);
  confine(SYS_getuid, SECCOMP_RET_ERRNO | EDOM, 0);
  CHECK(syscall(SYS_getuid, 7) == 4242);

  if ((child = fork()) == 0) {
    confine(SYS_getuid, SECCOMP_RET_KILL_PROCESS, 0);
    _exit(syscall(SYS_getuid, 7));
  }
  CHECK(WTERMSIG(status_of(child)) == SIGSYS);
  return execl(argv[0], argv[0], "confined", NULL);
}
