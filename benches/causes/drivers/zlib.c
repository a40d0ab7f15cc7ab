/* Compresses and expands mixed data: at several levels, in small pieces, with dictionaries and gzip headers. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "zlib.h"

enum { SIZE = 5000, ROOM = 2 * SIZE };

static unsigned char *sample(unsigned seed) {
    static const char *words[] = {"harbour ", "lantern ", "of ", "the ", "tide\n", "rope, ", "aaaaaaaaaaaaaaaa"};
    unsigned char *data = malloc(SIZE);
    for (size_t at = 0; at < SIZE;) {
        seed = seed * 1103515245 + 12345;
        if (at > 3000 && at < 3700) {
            data[at++] = seed >> 16;
            continue;
        }
        for (const char *word = words[(seed >> 16) % 7]; *word && at < SIZE; word++) data[at++] = *word;
    }
    return data;
}

static void one_shot(const unsigned char *data, uLong size, int level) {
    uLongf packed_size = compressBound(size), plain_size = size;
    unsigned char *packed = malloc(packed_size), *plain = malloc(size);
    assert(compress2(packed, &packed_size, data, size, level) == Z_OK);
    assert(uncompress(plain, &plain_size, packed, packed_size) == Z_OK);
    assert(plain_size == size && memcmp(plain, data, size) == 0);
    packed[packed_size / 2] ^= 0x55;
    assert(uncompress(plain, &plain_size, packed, packed_size) != Z_OK);
    free(packed);
    free(plain);
}

static size_t pack(const unsigned char *data, unsigned char *packed, int level, int bits, int strategy) {
    z_stream stream = {0};
    gz_header header = {.name = (Bytef *)"tide.txt", .comment = (Bytef *)"a sample", .hcrc = 1,
                        .extra = (Bytef *)"ab\2\0cd", .extra_len = 6};
    assert(deflateInit2(&stream, level, Z_DEFLATED, bits, 2, strategy) == Z_OK);
    if (bits > 15) assert(deflateSetHeader(&stream, &header) == Z_OK);
    else assert(deflateSetDictionary(&stream, data + 100, 300) == Z_OK);
    stream.next_out = packed;
    for (int at = 0; at < SIZE; at += 500) {
        int flush = at + 500 == SIZE ? Z_FINISH : at == 1500 ? Z_FULL_FLUSH : at == 2500 ? Z_SYNC_FLUSH : Z_NO_FLUSH;
        if (at == 2000) {
            z_stream copy;
            assert(deflateCopy(&copy, &stream) == Z_OK);
            deflateEnd(&stream);
            assert(deflateCopy(&stream, &copy) == Z_OK);
            deflateEnd(&copy);
        }
        if (at == 4000) {
            stream.avail_out = 3000;
            assert(deflateParams(&stream, 9 - level, strategy) == Z_OK);
        }
        stream.next_in = (Bytef *)data + at;
        stream.avail_in = 500;
        do {
            assert(stream.total_out + 97 < ROOM);
            stream.avail_out = 97;
            assert(deflate(&stream, flush) != Z_STREAM_ERROR);
        } while (stream.avail_out == 0);
    }
    size_t size = stream.total_out;
    assert(deflateEnd(&stream) == Z_OK);
    return size;
}

static void unpack(const unsigned char *data, unsigned char *packed, size_t size, int bits, unsigned piece) {
    z_stream stream = {0};
    unsigned char *out = malloc(piece), name[16], comment[4], extra[8];
    gz_header header = {.name = name, .name_max = sizeof name, .comment = comment, .comm_max = sizeof comment,
                        .extra = extra, .extra_max = sizeof extra};
    assert(inflateInit2(&stream, bits) == Z_OK);
    if (bits > 15) assert(inflateGetHeader(&stream, &header) == Z_OK);
    if (bits < 0) assert(inflateSetDictionary(&stream, data + 100, 300) == Z_OK);
    stream.next_in = packed;
    size_t done = 0;
    for (int status = Z_OK; status != Z_STREAM_END;) {
        size_t left = packed + size - stream.next_in;
        stream.avail_in = left < 61 ? left : 61;
        stream.next_out = out;
        stream.avail_out = piece;
        status = inflate(&stream, Z_NO_FLUSH);
        if (status == Z_NEED_DICT) status = inflateSetDictionary(&stream, data + 100, 300);
        assert(status == Z_OK || status == Z_STREAM_END);
        size_t got = piece - stream.avail_out;
        assert(done + got <= SIZE && memcmp(out, data + done, got) == 0);
        done += got;
    }
    assert(done == SIZE);
    if (bits > 15) assert(strcmp((char *)name, "tide.txt") == 0);
    assert(inflateEnd(&stream) == Z_OK);
    free(out);
}

int main(void) {
    static const int settings[][3] = {{6, 10, Z_DEFAULT_STRATEGY}, {1, 26, Z_DEFAULT_STRATEGY}, {0, -9, Z_FILTERED},
                                      {4, 11, Z_RLE}, {5, -10, Z_HUFFMAN_ONLY}, {7, 25, Z_FIXED}};
    for (int i = 0; i < 6; i++) {
        unsigned char *data = sample(i), *packed = malloc(ROOM);
        if (i < 3) one_shot(data, i == 2 ? 40 : SIZE, i * 4);
        size_t size = pack(data, packed, settings[i][0], settings[i][1], settings[i][2]);
        unpack(data, packed, size, settings[i][1], i % 2 ? 53 : 700);
        assert(crc32_combine(crc32(0, data, 999), crc32(0, data + 999, 501), 501) == crc32(0, data, 1500));
        free(packed);
        free(data);
    }
    return 0;
}
