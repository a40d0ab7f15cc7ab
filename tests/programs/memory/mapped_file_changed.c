// Each call that changes a file shows in its mappings, shared or private.
#include "../check.h"
#include <sys/sendfile.h>

static void change_under(int sharing) {
  int to = memfd_create("to", 0), from = memfd_create("from", 0), ends[2];
  CHECK(pwrite(from, "abcd", 4, 0) == 4 && pwrite(to, "0123456789", 10, 0) == 10 && pipe(ends) == 0);
  char *view = map(2 * PAGE, PROT_READ, sharing, to);
#define SHOWS(text) (observe(view, PAGE), memcmp(view, text, sizeof text) == 0)
  CHECK(sendfile(to, from, &(off_t){0}, 2) == 2 && SHOWS("ab23456789"));
  CHECK(copy_file_range(from, &(off_t){2}, to, &(off_t){4}, 2, 0) == 2 && SHOWS("ab23cd6789"));
  CHECK(write(ends[1], "ef", 2) == 2 && splice(ends[0], NULL, to, &(off_t){7}, 2, 0) == 2 && SHOWS("ab23cd6ef9"));
  CHECK(fallocate(to, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 1, 2) == 0 && SHOWS("a\0\0" "3cd6ef9"));
  CHECK(pwrite(to, "far", 3, PAGE) == 3 && view[PAGE] == 'f');
  CHECK(ftruncate(to, 1) == 0 && SHOWS("a\0\0\0"));
  CHECK(pwritev2(to, &(struct iovec){"gh", 2}, 1, 0, RWF_APPEND) == 2 && SHOWS("agh"));
  CHECK(fcntl(to, F_SETFL, O_APPEND) == 0 && pwrite(to, "ij", 2, 0) == 2 && SHOWS("aghij"));
  CHECK(ftruncate(to, 2 * PAGE) == 0 && view[PAGE] == 0);
  observe(view, 2 * PAGE);
  CHECK(munmap(view, 2 * PAGE) == 0);
}

int main(void) {
  change_under(MAP_PRIVATE);
  change_under(MAP_SHARED);
}
