/* Reads a stream as tokens, as events and as documents, writes it out again, and reads that. */
#include <assert.h>
#include <stdio.h>
#include <string.h>
#include "yaml.h"

struct text { unsigned char *bytes; size_t size, at; };

static int give(void *data, unsigned char *buffer, size_t room, size_t *given) {
    struct text *text = data;
    *given = text->size - text->at < 61 ? text->size - text->at : 61;
    if (*given > room) *given = room;
    memcpy(buffer, text->bytes + text->at, *given);
    text->at += *given;
    return 1;
}

static size_t stream(char *out) {
    char *at = out + sprintf(out,
        "%%YAML 1.1\n%%TAG !farm! tag:farm.example,2020:\n---\n"
        "barn: &barn !farm!shed {doors: 2, 'hay ''bales''': [1, 2, {3: 4}], \"tab\\there \\u00e5\\x41\": ~}\n"
        "again: *barn # the same one\n? [a, b]\n: - - deep\n    - er\n  - k: v\n"
        "poem: |+2\n    indented\n  line\n\nfolded: >-\n  one\n  two\n\n  three\nplain: over\n  two lines\n"
        "quoted: \"over\n\n  three \\\n lines\"\nescaped: !<tag:%%C3%%A5> x\npairs: [a: 1, ? b : 2]\nempty:\nlist:\n- 1\n-\n- 3\n");
    for (int i = 0; i < 40; i++) at += sprintf(at, "cow%d: &c%d [\xc3\x85sa %0*d, *barn, !!str 7]\n", i, i, i * 5 + 1, i);
    at += sprintf(at, "...\n--- ");
    for (int i = 0; i < 24; i++) at += sprintf(at, "[x, ");
    for (int i = 0; i < 24; i++) *at++ = ']';
    return at + sprintf(at, "\n--- the end\n") - out;
}

static void begin(yaml_parser_t *parser, struct text *text) {
    text->at = 0;
    assert(yaml_parser_initialize(parser));
    yaml_parser_set_input(parser, give, text);
}

static int count_tokens(struct text *text) {
    yaml_parser_t parser;
    yaml_token_t token;
    int count = 0, is_last = 0;
    for (begin(&parser, text); !is_last && yaml_parser_scan(&parser, &token); count++) {
        is_last = token.type == YAML_STREAM_END_TOKEN;
        yaml_token_delete(&token);
    }
    yaml_parser_delete(&parser);
    return is_last ? count : -1;
}

static struct text rewrite(struct text *text, unsigned char *out, int as_documents, yaml_encoding_t encoding) {
    yaml_parser_t parser;
    yaml_emitter_t emitter;
    struct text written = {out};
    begin(&parser, text);
    assert(yaml_emitter_initialize(&emitter));
    yaml_emitter_set_output_string(&emitter, out, 1 << 17, &written.size);
    yaml_emitter_set_encoding(&emitter, encoding);
    yaml_emitter_set_width(&emitter, 30);
    yaml_emitter_set_canonical(&emitter, encoding == YAML_UTF16BE_ENCODING);
    for (int is_last = 0; !is_last;) {
        yaml_event_t event;
        yaml_document_t document;
        if (as_documents) {
            assert(yaml_parser_load(&parser, &document));
            is_last = !yaml_document_get_root_node(&document);
            assert(yaml_emitter_dump(&emitter, &document));
        } else {
            assert(yaml_parser_parse(&parser, &event));
            is_last = event.type == YAML_STREAM_END_EVENT;
            assert(yaml_emitter_emit(&emitter, &event));
        }
    }
    yaml_emitter_delete(&emitter);
    yaml_parser_delete(&parser);
    return written;
}

static void build(unsigned char *out) {
    yaml_document_t document;
    yaml_tag_directive_t tags[] = {{(yaml_char_t *)"!a!", (yaml_char_t *)"tag:a:"}};
    assert(yaml_document_initialize(&document, &(yaml_version_directive_t){1, 1}, tags, tags + 1, 0, 0));
    int root = yaml_document_add_mapping(&document, NULL, YAML_ANY_MAPPING_STYLE);
    for (int i = 0; i < 20; i++) {
        int key = yaml_document_add_scalar(&document, NULL, (yaml_char_t *)" a: key\nthat needs quotes" + i, -1, i % 6);
        int list = yaml_document_add_sequence(&document, (yaml_char_t *)"tag:a:list", i % 3);
        for (int j = 0; j < i; j++) yaml_document_append_sequence_item(&document, list, key);
        yaml_document_append_mapping_pair(&document, root, key, list);
    }
    yaml_emitter_t emitter;
    struct text written = {out};
    yaml_emitter_initialize(&emitter);
    yaml_emitter_set_output_string(&emitter, out, 1 << 17, &written.size);
    assert(yaml_emitter_dump(&emitter, &document) && yaml_emitter_close(&emitter));
    yaml_emitter_delete(&emitter);
    assert(count_tokens(&written) > 400);
}

int main(void) {
    static unsigned char buffers[4][1 << 17];
    struct text first = {buffers[0], stream((char *)buffers[0])};
    assert(count_tokens(&first) > 500);
    struct text second = rewrite(&first, buffers[1], 0, YAML_UTF8_ENCODING);
    struct text wide = rewrite(&second, buffers[2], 1, YAML_UTF16BE_ENCODING);
    assert(count_tokens(&wide) > 900);
    build(buffers[3]);
    static const char *broken[] = {"a: 'open", "a: \"\\q\"", "%YAML x", "a: |0\n", "\xff", "a: b: c", "!%zz x"};
    for (int i = 0; i < 7; i++) assert(count_tokens(&(struct text){(unsigned char *)broken[i], strlen(broken[i])}) < 0);
    return 0;
}
