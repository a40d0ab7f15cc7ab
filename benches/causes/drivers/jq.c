/* Parses a document in pieces, and runs filters on it. */
#include <assert.h>
#include <stdio.h>
#include <string.h>
#include "jq.h"

/* The library is built without the functions that are written in its own language. */
#define DEFINITIONS \
    "def keep(f): if f then . else empty end; def each(f): [.[] | f]; def sum: reduce .[] as $x (null; . + $x);" \
    "def _assign(at; to): to as $v | reduce path(at) as $p (.; setpath($p; $v));" \
    "def _modify(at; f): reduce path(at) as $p (.; setpath($p; getpath($p) | f));" \
    "def error: error(.); def below: ., (.[]? | below); def drop(f): delpaths([path(f)]);"

static const char *CASES[][2] = {
    {"[.trains[] | keep(.cars > 5) | .id] | length", "9"},
    {"reduce .trains[] as {cars: $c, stops: [$s]} (0; . + $c + ($s | length))", "164"},
    {".trains | _group_by_impl(each([.cars % 3])) | each(length) | sort", "[6,6,8]"},
    {"drop(.trains[2:19], .name) | .trains[1].stops += [\"x\"] | .trains[].cars |= . * 2 | [.trains[].cars]", "[2,4,8]"},
    {"def twice(f): f | f; [range(1; 4) | twice(. * 3)]", "[9,18,27]"},
    {"try error(.name) catch (split(\" \") | sum | ltrimstr(\"No\") | explode | implode)", "\"rth\xc3\xa5Line\""},
    {"[path(below)] | length", "125"},
    {"{a: {b: 1}} * {a: {c: [1.5e-3, null]}} | tojson | fromjson", "{\"a\":{\"b\":1,\"c\":[0.0015,null]}}"},
    {"[foreach (1, 2, 3) as $x ([]; . + [$x]; @text \"\\(.)\")] | .[-1] | @base64", "\"WzEsMiwzXQ==\""},
    {"[range(0; 40) | {(\"k\\(.)\"): .}] | sum | drop(.k7) | keys | .[38] // \"none\"", "\"k9\""},
    {"label $out | .trains[] | if .id == 3 then .stops | contains([\"S\"]), break $out else empty end", "true"},
};

static jv document(void) {
    char text[4000], *at = text + sprintf(text, "{\"name\": \"North \\u00e5 Line\", \"open\": true, \"none\": null, \"trains\": [");
    for (int i = 0; i < 20; i++) at += sprintf(at, "%s{\"id\": %d, \"cars\": %d, \"stops\": [\"S%02d\", \"\\n\"]}", i ? "," : "", i, i % 10 + 1 - (i == 19) * 6, i);
    at += sprintf(at, "]} ");
    jv_parser *parser = jv_parser_new(0);
    jv value = jv_invalid();
    for (char *piece = text; !jv_is_valid(value); piece += 37) {
        assert(piece < at);
        jv_parser_set_buf(parser, piece, at - piece < 37 ? at - piece : 37, at - piece > 37);
        value = jv_parser_next(parser);
    }
    jv_parser_free(parser);
    return value;
}

int main(void) {
    jv input = document();
    jv pretty = jv_dump_string(jv_copy(input), JV_PRINT_INDENT_FLAGS(2) | JV_PRINT_SORTED | JV_PRINT_ASCII);
    assert(jv_equal(jv_parse(jv_string_value(pretty)), jv_copy(input)));
    jv_free(pretty);
    char program[4000] = DEFINITIONS "empty";
    for (int i = 0; i < sizeof CASES / sizeof *CASES; i++) sprintf(program + strlen(program), ", (%s)", CASES[i][0]);
    jq_state *jq = jq_init();
    assert(jq_compile(jq, program));
    jq_start(jq, input, 0);
    for (int i = 0; i < sizeof CASES / sizeof *CASES; i++) {
        jv result = jq_next(jq);
        assert(jv_is_valid(result));
        jv text = jv_dump_string(result, 0);
        if (strcmp(jv_string_value(text), CASES[i][1])) fprintf(stderr, "%d gave %s\n", i, jv_string_value(text));
        assert(strcmp(jv_string_value(text), CASES[i][1]) == 0);
        jv_free(text);
    }
    jq_teardown(&jq);
    return 0;
}
