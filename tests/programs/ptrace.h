// What the programs that trace their children share.
#pragma once
#include "check.h"
#include <stddef.h>
#include <sys/ptrace.h>
#include <sys/user.h>

// A wait's status for a stop by this signal, and for one at this event.
#define STOP(signal) ((signal) << 8 | 0x7f)
#define EVENT(event) STOP(SIGTRAP | (event) << 8)

static inline int next_status(pid_t tracee) {
  int status;
  CHECK(waitpid(tracee, &status, __WALL) == tracee);
  return status;
}

// Lets it go on, and gives its next status.
static inline int go(int request, pid_t tracee, int signal) {
  CHECK(ptrace(request, tracee, 0, signal) == 0);
  return next_status(tracee);
}

static inline struct user_regs_struct registers_of(pid_t tracee) {
  struct user_regs_struct registers;
  CHECK(ptrace(PTRACE_GETREGS, tracee, 0, &registers) == 0);
  return registers;
}

#define SET_REGISTER(tracee, name, value) \
  CHECK(ptrace(PTRACE_POKEUSER, tracee, offsetof(struct user, name), (long)(value)) == 0)

// A fork whose child starts out traced, with these options, and stopped.
static inline pid_t fork_traced(int options) {
  pid_t child = fork();
  if (child == 0) {
    CHECK(ptrace(PTRACE_TRACEME, 0, 0, 0) == 0);
    kill(getpid(), SIGSTOP);
    return 0;
  }
  CHECK(next_status(child) == STOP(SIGSTOP) && ptrace(PTRACE_SETOPTIONS, child, 0, options) == 0);
  return child;
}

// Returns once the process is in the kernel and asleep there.
static inline void wait_until_asleep(pid_t process) {
  char path[32], state = 0;
  sprintf(path, "/proc/%d/stat", process);
  for (; state != 'S'; usleep(1000)) {
    FILE *file = fopen(path, "r");
    CHECK(file && fscanf(file, "%*d %*s %c", &state) == 1 && fclose(file) == 0);
  }
}
