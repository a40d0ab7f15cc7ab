// A call that fails at one mapping has done its work on those before it.
#include "../check.h"

int main(void) {
  char *pages = private_pages(2);
  memset(pages, 'x', 2 * PAGE);
  CHECK(mlock(pages + PAGE, PAGE) == 0);
  FAILS(madvise(pages, 2 * PAGE, MADV_DONTNEED), EINVAL);
  CHECK(pages[0] == 0 && pages[PAGE] == 'x');
  observe(pages, 2 * PAGE);

  close(file_with("read-only", "text"));
  CHECK(mmap(pages + PAGE, PAGE, PROT_READ, MAP_SHARED | MAP_FIXED, open("read-only", O_RDONLY), 0) != MAP_FAILED);
  FAILS(mprotect(pages, 2 * PAGE, PROT_READ | PROT_WRITE | PROT_EXEC), EACCES);
  emit_returning(pages, 7);
  CHECK(call(pages) == 7);

  // The pipe counts its first page, and not the part of its second that fitted.
  static char text[2 * PAGE];
  int ends[2];
  char *buffer = private_pages(3);
  CHECK(pipe(ends) == 0 && mprotect(buffer + 2 * PAGE, PAGE, PROT_NONE) == 0);
  CHECK(write(ends[1], memset(text, 'y', sizeof text), sizeof text) == sizeof text);
  CHECK(read(ends[0], buffer + 100, 2 * PAGE) >= PAGE);
  observe(buffer, 2 * PAGE);
}
