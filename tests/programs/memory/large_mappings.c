// Mappings of a terabyte cost only what is touched, whether by an instruction or by a syscall.
// record: --max-size 50M
#include "../check.h"

#define HUGE (1l << 40)
#define AT(gibibytes) ((long)(gibibytes) << 30)

static sigjmp_buf recovery;

static void on_fault(int signal, siginfo_t *info, void *context) { siglongjmp(recovery, 1); }

static void *touch_with_faults_blocked(void *byte) {
  sigset_t blocked;
  mask(SIG_BLOCK, SIGSEGV);
  CHECK(*(volatile char *)byte == 't');
  CHECK(pthread_sigmask(SIG_BLOCK, NULL, &blocked) == 0 && sigismember(&blocked, SIGSEGV));
  return NULL;
}

static void use(int sharing) {
  int fd = memfd_create("huge", 0), ends[2];
  CHECK(ftruncate(fd, HUGE) == 0 && pipe(ends) == 0);
  for (int i = 0; i < 12; i++) CHECK(pwrite(fd, "text", 4, AT(i) - (i > 0) * 2) == 4);
  char *view = map(HUGE / 2, PROT_READ | PROT_WRITE, sharing | MAP_NORESERVE, fd), copy[8] = "";
#define TEXT(i) (view + AT(i) - 2)
  CHECK(view[0]++ == 't' && memcmp(TEXT(1), "text", 5) == 0);
  join(start(touch_with_faults_blocked, TEXT(2)));
  CHECK(writev(ends[1], &(struct iovec){TEXT(3), 4}, 1) == 4 && read(ends[0], TEXT(4) + 2, 4) == 4);
  CHECK(strcmp(TEXT(4), "tetext") == 0);
  FAILS(access(TEXT(5), F_OK), ENOENT);
  CHECK(pwrite(fd, "n", 1, AT(6) - 2) == 1 && strcmp(TEXT(6), "next") == 0);

  pid_t child = fork();
  if (child == 0) _exit(TEXT(7)[0]++ != 't');
  succeeds(child);
  CHECK(TEXT(7)[0] == 't' + (sharing == MAP_SHARED));

  CHECK(mprotect(view, HUGE / 2, PROT_READ) == 0 && strcmp(strcpy(copy, TEXT(8)), "text") == 0);
  if (sigsetjmp(recovery, 1) == 0) CHECK((*(volatile char *)TEXT(9) = 0));
  observe(TEXT(9), 4);
  CHECK((view = mremap(view, HUGE / 2, HUGE, MREMAP_MAYMOVE)) != MAP_FAILED);
  CHECK(view[0] == 'u' && strcmp(TEXT(10), "text") == 0);
  observe(TEXT(11), 4);
}

int main(void) {
  handle(SIGSEGV, on_fault, 0);
  use(MAP_SHARED);
  use(MAP_PRIVATE);
}
