// A counter can be read. Its page and its samples are declined.
#include "../check.h"
#include <linux/perf_event.h>

int main(void) {
  struct perf_event_attr clock = {
    PERF_TYPE_SOFTWARE, sizeof clock, PERF_COUNT_SW_TASK_CLOCK, .read_format = PERF_FORMAT_ID, .disabled = 1, .exclude_kernel = 1};
  struct perf_event_attr sampling = clock, too_small = clock;
  sampling.sample_period = 100000, too_small.size = 8;
  FAILS(syscall(SYS_perf_event_open, &sampling, 0, -1, -1, 0), EACCES);
  int fd = syscall(SYS_perf_event_open, &clock, 0, -1, -1, 0);
  SKIP_UNLESS(fd >= 0, "there are no performance counters");
  uint64_t id = 0, values[2] = {};
  CHECK(ioctl(fd, PERF_EVENT_IOC_ENABLE, 0) == 0 && ioctl(fd, PERF_EVENT_IOC_ID, &id) == 0);
  CHECK(read(fd, values, sizeof values) == sizeof values && values[0] > 0 && values[1] == id);
  OBSERVE(values);
  FAILS(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0), EPERM);
  FAILS(syscall(SYS_perf_event_open, &too_small, 0, -1, -1, 0), E2BIG);
  CHECK(too_small.size > 8);
}
