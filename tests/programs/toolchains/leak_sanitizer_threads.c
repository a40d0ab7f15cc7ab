// LeakSanitizer stops each thread and sees its own registers and stack. A chunk that only one
// register of a running or a blocked thread points to is no leak, and is one once that thread ends.
// compilers: gcc clang
// flags: -fsanitize=leak
// exit: 23
// says: 4321 byte(s) leaked in 4 allocation(s)
#include "../check.h"
#include <sanitizer/lsan_interface.h>

const char *__lsan_default_options(void) { return "symbolize=0"; }

static volatile int holding, done;
static int ends[2];

// Gives the chunk's address inverted. A thread of its own makes it, so that no copy stays behind.
static void *allocate(void *size) { return (void *)~(uintptr_t)malloc((size_t)size); }

// The recorder counts instructions in r11.
static void *in_r11(void *hidden) {
  __asm__ volatile("mov %2, %%r11; not %%r11; lock incl %0; 1: pause; cmpl $0, %1; je 1b; xor %%r11d, %%r11d"
                   : "+m"(holding) : "m"(done), "r"(hidden) : "r11", "cc");
  return NULL;
}

static void *in_vector_while_blocked(void *hidden) {
  char byte;
  long result = SYS_read;
  __asm__ volatile("not %2; movq %2, %%xmm9; not %2; lock incl %1; syscall; pxor %%xmm9, %%xmm9"
                   : "+a"(result), "+m"(holding), "+r"(hidden)
                   : "D"(ends[0]), "S"(&byte), "d"(1) : "rcx", "r11", "xmm9", "memory");
  CHECK(result == 1 && byte == 'x');
  return NULL;
}

static void *on_stack(void *hidden) {
  volatile uintptr_t pointer = ~(uintptr_t)hidden;
  __sync_fetch_and_add(&holding, 1);
  while (!done) usleep(1000);
  pointer = 0;
  return NULL;
}

int main(void) {
  void *(*holders[])(void *) = {in_r11, in_vector_while_blocked, on_stack};
  size_t sizes[] = {1, 20, 300};
  pthread_t threads[3];
  CHECK(pipe(ends) == 0);
  for (int i = 0; i < 3; i++) threads[i] = start(holders[i], join(start(allocate, (void *)sizes[i])));
  while (holding < 3) usleep(1000);
  CHECK(__lsan_do_recoverable_leak_check() == 0);

  join(start(allocate, (void *)4000));
  CHECK(__lsan_do_recoverable_leak_check() == 1);
  done = 1;
  CHECK(write(ends[1], "x", 1) == 1);
  for (int i = 0; i < 3; i++) join(threads[i]);
}
