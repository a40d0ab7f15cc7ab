// Each flag belongs to one thread, but both lie in one byte.
#include <pthread.h>
#include <stdio.h>

struct stream { int id; unsigned input_closed : 1, output_closed : 1; };

static void *read_all(void *argument) {
    struct stream *stream = argument;
    stream->input_closed = 1; // BUG
    return NULL;
}

static void *write_all(void *argument) {
    struct stream *stream = argument;
    stream->output_closed = 1; // BUG
    return NULL;
}

int main(void) {
    struct stream stream = {.id = 7};
    pthread_t reader, writer;
    pthread_create(&reader, NULL, read_all, &stream);
    pthread_create(&writer, NULL, write_all, &stream);
    pthread_join(reader, NULL);
    pthread_join(writer, NULL);
    printf("stream %d: %d %d\n", stream.id, stream.input_closed, stream.output_closed);
}
