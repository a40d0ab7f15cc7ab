// A parent writes the memory of a child that is running, by process_vm_writev and through /proc.
#include "../check.h"

static volatile long value = 1;

int main(void) {
  pid_t child = fork();
  if (child == 0) {
    long turns = 0;
    while (value != 3) turns += value;
    OBSERVE(turns);
    return 0;
  }
  long word = 0;
  struct iovec local = {&word, 8}, remote = {(void *)&value, 8};
  SKIP_UNLESS(process_vm_readv(child, &local, 1, &remote, 1, 0) == 8, "not permitted here");
  CHECK(word++ == 1 && process_vm_writev(child, &local, 1, &remote, 1, 0) == 8);
  char path[32];
  sprintf(path, "/proc/%d/mem", child);
  CHECK(word++ == 2 && pwrite(open(path, O_RDWR), &word, 8, (long)&value) == 8);
  succeeds(child);
}
