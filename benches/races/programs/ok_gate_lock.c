// A move locks two folders in either order. That is safe, since one move runs at a time.
#include <assert.h>
#include <pthread.h>

struct folder { pthread_mutex_t lock; int files; };
static struct folder inbox = {PTHREAD_MUTEX_INITIALIZER, 50}, archive = {PTHREAD_MUTEX_INITIALIZER, 50};
static pthread_mutex_t moving = PTHREAD_MUTEX_INITIALIZER;

static void move_file(struct folder *from, struct folder *to) {
    pthread_mutex_lock(&moving);
    pthread_mutex_lock(&from->lock);
    pthread_mutex_lock(&to->lock);
    from->files--;
    to->files++;
    pthread_mutex_unlock(&to->lock);
    pthread_mutex_unlock(&from->lock);
    pthread_mutex_unlock(&moving);
}

static void *tidy(void *from) {
    for (int i = 0; i < 20; i++) move_file(from, from == &inbox ? &archive : &inbox);
    return NULL;
}

int main(void) {
    pthread_t threads[2];
    pthread_create(&threads[0], NULL, tidy, &inbox);
    pthread_create(&threads[1], NULL, tidy, &archive);
    pthread_mutex_lock(&inbox.lock);
    assert(inbox.files >= 30);
    pthread_mutex_unlock(&inbox.lock);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
    assert(inbox.files == 50 && archive.files == 50);
}
