// A process is killed while it sleeps with a robust mutex. Its killer finds the mark, and so does a bystander.
#include "../check.h"

int main(void) {
  pthread_mutex_t *lock = (pthread_mutex_t *)map(PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, -1);
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  CHECK(pthread_mutex_init(lock, &attributes) == 0);
  int ends[2], error;
  CHECK(pipe(ends) == 0);
  for (int round = 0; round < 4; round++) {
    char byte;
    pid_t holder = fork(), killer = 0;
    if (holder == 0) _exit(pthread_mutex_lock(lock) || write(ends[1], "!", 1) != 1 || pause());
    CHECK(read(ends[0], &byte, 1) == 1);
    if (round % 2 == 0) CHECK(kill(holder, SIGKILL) == 0);
    else if ((killer = fork()) == 0) _exit(munmap(lock, PAGE) || kill(holder, SIGKILL));
    while ((error = pthread_mutex_trylock(lock)) == EBUSY) {}
    CHECK(error == EOWNERDEAD && pthread_mutex_consistent(lock) == 0 && pthread_mutex_unlock(lock) == 0);
    CHECK(status_of(holder) == SIGKILL);
    if (killer) succeeds(killer);
  }
}
