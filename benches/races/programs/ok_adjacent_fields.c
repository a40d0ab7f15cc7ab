// Each thread owns one byte of an array and one colour of each pixel, beside a name that all read.
#include <assert.h>
#include <pthread.h>
#include <string.h>

enum { COLOURS = 3, PIXELS = 64 };
static struct {
    char name[13];
    unsigned char finished[COLOURS];
    unsigned char pixels[PIXELS][COLOURS];
} image;

static void *paint(void *argument) {
    long colour = (long)argument;
    for (int pixel = 0; pixel < PIXELS; pixel++) image.pixels[pixel][colour] = pixel + strlen(image.name);
    image.finished[colour] = 1;
    return NULL;
}

int main(void) {
    pthread_t painters[COLOURS];
    strcpy(image.name, "gradient.ppm");
    for (long colour = 0; colour < COLOURS; colour++)
        pthread_create(&painters[colour], NULL, paint, (void *)colour);
    for (int colour = 0; colour < COLOURS; colour++) {
        pthread_join(painters[colour], NULL);
        assert(image.finished[colour] && image.pixels[1][colour] == 13);
    }
}
