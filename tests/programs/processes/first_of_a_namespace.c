// The first process of a pid namespace outlives a signal that it has no handler for, but not a fault.
#include "../check.h"

static volatile int zero;

static void *wait_for_ever(void *unused) { return (void *)(long)pause(); }
static void store_to_null(void) { *(volatile int *)(long)zero = 1; }
static void divide_by_zero(void) { zero = getpid() / zero; }
static void bad_instruction(void) { __builtin_trap(); }
static void breakpoint(void) { __asm__ volatile("int3"); }
static void beside_a_thread(void) { start(wait_for_ever, NULL), store_to_null(); }

static void dies_of(int signal, void (*fault)(void)) {
  pid_t outside = fork();
  if (outside == 0) {
    SKIP_UNLESS(unshare(CLONE_NEWUSER | CLONE_NEWPID) == 0, "user namespaces are forbidden");
    pid_t first = fork();
    if (first == 0) {
      CHECK(raise(SIGTERM) == 0);
      fault();
      _exit(0);
    }
    CHECK(WTERMSIG(status_of(first)) == signal);
    _exit(0);
  }
  int status = status_of(outside);
  if (status != 0) _exit(WIFEXITED(status) ? WEXITSTATUS(status) : 1);
}

int main(void) {
  dies_of(SIGSEGV, store_to_null);
  dies_of(SIGFPE, divide_by_zero);
  dies_of(SIGILL, bad_instruction);
  dies_of(SIGTRAP, breakpoint);
  dies_of(SIGSEGV, beside_a_thread);
}
