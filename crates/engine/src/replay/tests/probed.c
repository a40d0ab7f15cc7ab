// What the tests of the probes ask about.
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#define APART __attribute__((noipa))

volatile long memory[3], generated, total, factor = 10;
static jmp_buf back;
static ucontext_t main_context, coroutine_context;

APART long probed(long x) { return x * factor; }
APART long by_tail_call(long x) { return probed(x); }
APART void leaves_by_longjmp(void) { longjmp(back, 1); }
APART void handler(int signal) { total += probed(4); }

APART int stores_result(long *result) {
  *result = 77;
  return 0;
}

APART void yields(void) {
  swapcontext(&coroutine_context, &main_context);
  total += probed(6);
}

APART void coroutine(void) {
  yields();
  total++;
}

static void *write_three(void *unused) {
  memory[1] = 3;
  return unused;
}

static void write_in_every_way(void) {
  memory[0] = memory[1] = memory[2] = 1;
  int ends[2];
  long two = 2;
  if (pipe(ends) || write(ends[1], &two, 8) != 8 || read(ends[0], (void *)&memory[1], 8) != 8) _exit(1);
  pthread_t thread;
  pthread_create(&thread, NULL, write_three, NULL);
  pthread_join(thread, NULL);
  volatile long *to = memory;
  long count = sizeof memory;
  __asm__ volatile("rep stosb" : "+D"(to), "+c"(count) : "a"(4) : "memory");
}

static void run_generated_code(void) {
  unsigned char *page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (int value = 100; value < 103; value++) {
    const unsigned char returns_value[] = {0xb8, value, 0, 0, 0, 0xc3};
    mprotect(page, 4096, PROT_READ | PROT_WRITE);
    memcpy(page, returns_value, sizeof returns_value);
    mprotect(page, 4096, PROT_READ | PROT_EXEC);
    generated = ((int (*)(void))page)();
  }
}

int main(void) {
  static char stack[1 << 16];
  total += probed(1);
  total += by_tail_call(2);
  if (!setjmp(back)) leaves_by_longjmp();
  total += probed(3);
  signal(SIGUSR1, handler);
  raise(SIGUSR1);
  getcontext(&coroutine_context);
  coroutine_context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
  coroutine_context.uc_link = &main_context;
  makecontext(&coroutine_context, coroutine, 0);
  swapcontext(&main_context, &coroutine_context);
  total += probed(5);
  swapcontext(&main_context, &coroutine_context);
  long result;
  stores_result(&result);
  syscall(SYS_getppid, total);
  write_in_every_way();
  run_generated_code();
  return 0;
}
