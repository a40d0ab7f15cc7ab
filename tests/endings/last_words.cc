#include <cassert>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <sys/mman.h>
#include <unistd.h>

static int status;
static int *volatile nowhere;

static void give_up(int) { _exit(status); }

int main(int argc, char **argv) {
  std::string how = argv[1];
  assert(how != "assert");                                    // asserted
  if (how == "throw") throw std::runtime_error("no such row"); // thrown
  if (how == "abort" || how == "exit") fputs("the table is full\n", stderr);
  if (how == "abort") abort(); // aborted
  if (how == "exit") exit(4);  // exited
  if (how == "guard") {
    char *pages = (char *)mmap(nullptr, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const int guard_install = 102; // MADV_GUARD_INSTALL, from Linux 6.13 on
    if (madvise(pages, 4096, guard_install)) return 77;
    pages[4095] = 1; // guarded
  }
  status = atoi(argv[1]);
  signal(SIGSEGV, give_up);
  return *nowhere; // faulted
}
