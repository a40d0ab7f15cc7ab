// A test framework that looks for a debugger to break into finds none.
#include "../check.h"

int main(void) {
  static char status[1 << 14];
  CHECK(read(open("/proc/self/status", O_RDONLY), status, sizeof status - 1) > 0);
  CHECK(strstr(status, "\nTracerPid:\t0\nUid:\t") && strstr(status, " \nNStgid:\t"));
  OBSERVE(status);
}
