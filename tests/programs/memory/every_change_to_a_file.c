// Each way to change a file, seen through each kind of view, by the process itself, by a thread and by a child.
#include "../check.h"
#include <linux/fs.h>
#include <sys/sendfile.h>

#define LEN (2 * PAGE)

enum { WAYS = 16, VIEWS = 4, ACTORS = 3 };
static int file, other, way;

static void reopen_and_cut(int fd) {
  CHECK(fd >= 0 && ftruncate(fd, LEN) == 0 && close(fd) == 0);
}

static void *change(void *unused) {
  int ends[2];
  off_t from = 0, to = PAGE - 2;
  struct iovec text = {"new text", 8};
  CHECK(pipe(ends) == 0 && write(ends[1], "new text", 8) == 8 && lseek(file, to, SEEK_SET) == to);
  switch (way) {
    case 0: CHECK(write(file, "one", 3) == 3 && write(file, "two", 3) == 3); break;
    case 1: CHECK(pwritev(file, &text, 1, to) == 8); break;
    case 2: CHECK(ftruncate(file, 9) == 0 && pwritev2(file, &text, 1, 0, RWF_APPEND) == 8 && ftruncate(file, LEN) == 0); break;
    case 3: CHECK(sendfile(file, other, &from, 8) == 8); break;
    case 4: CHECK(splice(ends[0], NULL, file, &to, 8, 0) == 8); break;
    case 5: CHECK(splice(ends[0], NULL, file, NULL, 8, 0) == 8); break;
    case 6: CHECK(copy_file_range(other, &from, file, NULL, 8, 0) == 8); break;
    case 7: CHECK(truncate("data", 9) == 0 && truncate("data", LEN) == 0); break;
    case 8: reopen_and_cut(open("data", O_WRONLY | O_TRUNC)); break;
    case 9: CHECK(close(creat("data", 0600)) == 0 && posix_fallocate(file, 0, LEN) == 0); break;
    case 10: CHECK(close(open("data", O_WRONLY | O_TRUNC)) == 0 && pwrite(file, "!", 1, LEN - 1) == 1); break;
    // Not every file system can do these.
    case 11: fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 9, PAGE); break;
    case 12: fallocate(file, FALLOC_FL_ZERO_RANGE, 9, PAGE); break;
    case 13: fallocate(file, FALLOC_FL_INSERT_RANGE, 0, PAGE); break;
    case 14: ioctl(file, FICLONE, other); break;
    case 15: {
      // What a call read in half is in the file too.
      char *pages = private_pages(2);
      CHECK(mprotect(memset(pages, 'h', LEN) + PAGE, PAGE, PROT_NONE) == 0);
      pwrite(file, pages + PAGE - 5, 100, 7);
    }
  }
  close(ends[0]), close(ends[1]);
  return NULL;
}

static void try(int view, int actor) {
  static char old[LEN + 1];
  unlink("data");
  file = file_with("data", memset(old, 'o', LEN));
  int protection = view % 2 ? PROT_READ | PROT_WRITE : PROT_READ;
  char *seen = map(LEN, protection, view < 2 ? MAP_PRIVATE : MAP_SHARED, file);
  if (view % 2) seen[PAGE + 100] = 'w';
  pid_t child = actor == 1 ? fork() : -1;
  if (child == 0) _exit(change(NULL) != NULL);
  if (actor == 0) change(NULL);
  if (actor == 1) succeeds(child);
  if (actor == 2) join(start(change, NULL));
  observe(seen, LEN);
  CHECK(munmap(seen, LEN) == 0 && close(file) == 0);
}

int main(void) {
  other = file_with("other", "other text");
  for (int actor = 0; actor < ACTORS; actor++)
    for (int view = 0; view < VIEWS; view++)
      for (way = 0; way < WAYS; way++) try(view, actor);
}
