// A signal that is ignored cuts no transfer short, and ends no wait that has a time limit.
#include "../check.h"

static char bytes[1 << 20];
static int pair[2];

// SIGCHLD comes while the caller waits, and `then` runs after it.
static pid_t disturb(void (*then)(void)) {
  pid_t child = fork();
  if (child == 0) {
    for (int i = 0; i < 3; i++) usleep(10000), kill(getppid(), SIGCHLD);
    then();
    _exit(0);
  }
  return child;
}

static void nothing(void) {}
static void drain(void) { CHECK(recv(pair[1], bytes, sizeof bytes, MSG_WAITALL) == sizeof bytes); }
static void send_rest(void) { CHECK(write(pair[1], "cd", 2) == 2); }

int main(void) {
  CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0);
  pid_t child = disturb(drain);
  CHECK(write(pair[0], bytes, sizeof bytes) == sizeof bytes);
  succeeds(child);

  CHECK(write(pair[1], "ab", 2) == 2);
  child = disturb(send_rest);
  CHECK(recv(pair[0], bytes, 4, MSG_WAITALL) == 4);
  succeeds(child);

  sigset_t set = set_of(SIGUSR1);
  child = disturb(nothing);
  FAILS(sigtimedwait(&set, NULL, &(struct timespec){0, 80000000}), EAGAIN);
  succeeds(child);

  CHECK(setsockopt(pair[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 80000}, sizeof(struct timeval)) == 0);
  child = disturb(nothing);
  FAILS(read(pair[0], bytes, 1), EAGAIN);
  succeeds(child);

  // A signal with a handler still interrupts, and the mask is as it was.
  handle(SIGALRM, ignore, 0);
  alarm_every(20000);
  FAILS(recv(pair[1], bytes, 4, MSG_WAITALL), EINTR);
  CHECK(sigprocmask(SIG_BLOCK, NULL, &set) == 0 && !sigismember(&set, SIGCHLD));
}
