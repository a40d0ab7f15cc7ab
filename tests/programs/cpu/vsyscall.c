// Programs from before the vDSO call three fixed addresses.
#include "../check.h"

static long vsyscall(int index, void *first, void *second) {
  return ((long (*)(void *, void *, void *))(0xffffffffff600000 + 0x400 * index))(first, second, NULL);
}

int main(void) {
  char maps[1 << 16] = "";
  CHECK(fread(maps, 1, sizeof maps - 1, fopen("/proc/self/maps", "r")) > 0);
  SKIP_UNLESS(strstr(maps, "[vsyscall]"), "the kernel has no vsyscall page");
  struct timeval day = {};
  time_t stored = 0;
  unsigned processor = -1;
  CHECK(vsyscall(0, &day, NULL) == 0 && day.tv_sec > 0);
  time_t now = vsyscall(1, &stored, NULL);
  CHECK(now == stored && now + 1 >= day.tv_sec);
  CHECK(vsyscall(2, &processor, NULL) == 0 && processor != -1u);
  OBSERVE(day);
}
