// The kernel clears the id of a process that shares our memory, however that leaves.
#include "../check.h"

enum { EXITS, KILLS_ITSELF, FAULTS, EXECS, IS_KILLED, WAYS };
static char stack[1 << 16];
static volatile int id;

static int leave(void *way) {
  switch ((long)way) {
  case KILLS_ITSELF: kill(getpid(), SIGKILL);
  case FAULTS: __builtin_trap();
  case EXECS: execl("/bin/true", "true", NULL);
  case IS_KILLED: pause();
  }
  _exit(0);
}

int main(void) {
  for (long way = 0; way < WAYS; way++) {
    id = 99;
    pid_t child = clone(leave, stack + sizeof stack, CLONE_VM | CLONE_CHILD_CLEARTID | SIGCHLD, (void *)way, 0, 0, &id);
    if (way == IS_KILLED) {
      CHECK(usleep(10000) == 0 && kill(child, SIGKILL) == 0);
      while (id != 0) {}
    }
    status_of(child);
    CHECK(id == 0);
  }
}
