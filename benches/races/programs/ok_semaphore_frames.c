// A decoder stays up to three frames ahead of a player. Two semaphores count the frames.
#include <assert.h>
#include <pthread.h>
#include <semaphore.h>
#include <string.h>

enum { AHEAD = 3, FRAMES = 40, BYTES = 300 };
static unsigned char frames[AHEAD][BYTES];
static sem_t empty, decoded;

static void *decode(void *unused) {
    for (int frame = 0; frame < FRAMES; frame++) {
        sem_wait(&empty);
        memset(frames[frame % AHEAD], frame, BYTES);
        sem_post(&decoded);
    }
    return NULL;
}

int main(void) {
    pthread_t decoder;
    int stalls = 0;
    sem_init(&empty, 0, AHEAD);
    sem_init(&decoded, 0, 0);
    pthread_create(&decoder, NULL, decode, NULL);
    for (int frame = 0; frame < FRAMES; frame++) {
        if (sem_trywait(&decoded) != 0) {
            stalls++;
            sem_wait(&decoded);
        }
        assert(frames[frame % AHEAD][BYTES - 1] == frame);
        sem_post(&empty);
    }
    pthread_join(decoder, NULL);
    return stalls > FRAMES;
}
