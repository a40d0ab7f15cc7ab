/* Parses a configuration, edits it, checks it against a schema, and writes it in each format. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "ucl.h"

static const char SCHEMA[] =
    "type = object; required = [name, oven]; definitions { small { type = integer; minimum = 0; maximum = 500; multipleOf = 5 } }\n"
    "properties { name { type = string; minLength = 2; pattern = \"^[A-Z]\" }; sizes { type = array; uniqueItems = true; minItems = 1;\n"
    "items { anyOf = [{ \"$ref\" = \"#/definitions/small\" }, { enum = [\"big\", 1.5] }] } }; oven { not { type = null } } }\n";

static bool on_macro(const unsigned char *data, size_t size, const ucl_object_t *arguments, void *count) {
    *(size_t *)count += size + (arguments != NULL);
    return true;
}

static ucl_object_t *parse(const char *text, int flags) {
    struct ucl_parser *parser = ucl_parser_new(flags);
    size_t count = 0, size = strlen(text);
    unsigned char *copy = memcpy(malloc(size + 1), text, size + 1);
    ucl_parser_register_variable(parser, "TOWN", "Ystad");
    ucl_parser_register_variable(parser, "STREET", "a rather long name for a street");
    ucl_parser_register_macro(parser, "note", on_macro, &count);
    ucl_object_t *top = ucl_parser_add_chunk(parser, copy, size) ? ucl_parser_get_object(parser) : NULL;
    assert(top || strlen(ucl_parser_get_error(parser)) > 0);
    ucl_parser_free(parser);
    free(copy);
    return top;
}

static int count_values(const ucl_object_t *object) {
    if (ucl_object_type(object) != UCL_OBJECT && ucl_object_type(object) != UCL_ARRAY) return strlen(ucl_object_tostring_forced(object)) > 0;
    int count = 0;
    ucl_object_iter_t each = NULL;
    for (const ucl_object_t *first; (first = ucl_iterate_object(object, &each, true));)
        for (const ucl_object_t *value = first; value; value = ucl_object_type(object) == UCL_OBJECT ? value->next : NULL) count += count_values(value);
    return count;
}

static void edit(ucl_object_t *top) {
    ucl_object_t *list = ucl_object_typed_new(UCL_ARRAY), *more = ucl_object_new();
    for (int i = 0; i < 20; i++) (i % 3 ? ucl_array_append : ucl_array_prepend)(list, ucl_object_fromint(i));
    ucl_object_unref(ucl_array_pop_first(list));
    ucl_object_unref(ucl_array_pop_last(list));
    ucl_object_unref(ucl_array_replace_index(list, ucl_object_fromstring_common("  12kb ", 0, UCL_STRING_PARSE | UCL_STRING_TRIM), 4));
    ucl_object_insert_key(more, list, "list", 0, true);
    ucl_object_insert_key(more, ucl_object_fromstring_common("a\t\"b\"", 0, UCL_STRING_ESCAPE), "name", 0, false);
    ucl_object_insert_key_merged(top, ucl_object_copy(more), "oven", 0, false);
    ucl_object_replace_key(top, ucl_object_frombool(true), "rate", 0, false);
    ucl_object_unref(ucl_object_pop_key(top, "loaf7"));
    assert(ucl_object_delete_key(top, "loaf8") && ucl_object_merge(top, more, true));
    ucl_object_unref(more);
    assert(ucl_object_toint(ucl_lookup_path(top, "list.4")) == 12288);
}

int main(void) {
    static char text[8000] =
        "# a bakery\nname = \"Crust\\t& crumb\"; where: ${TOWN}/$STREET $$x /* nested /* comment */ */\n.note(loud = yes) \"hello\"\n"
        "oven { heat = 230; rest = 10min; volume = 2kb; on = yes; code = 0xff }\nrate = -1.5e-2\nsizes = [5, 10, big, 1.5]\n"
        "shift \"early\" \"monday\" { from = 4h }\nday = 1; day = 2; day { third = null }\nsong = <<END\nrise\nand shine\nEND\n";
    for (int i = 0; i < 40; i++) sprintf(text + strlen(text), "loaf%d { grain = \"%0*d\", mix = [[%d], {}] }\n", i, i * 7 % 60 + 1, i, i);
    ucl_object_t *top = parse(text, 0), *schema = parse(SCHEMA, 0);
    struct ucl_schema_error error;
    assert(top && schema && ucl_object_validate(schema, top, &error));
    int count = count_values(top);
    for (int format = UCL_EMIT_JSON; format <= UCL_EMIT_YAML; format++) {
        char *written = (char *)ucl_object_emit(top, format);
        ucl_object_t *again = format == UCL_EMIT_YAML ? ucl_object_ref(top) : parse(written, UCL_PARSER_KEY_LOWERCASE);
        assert(again && count_values(again) == count);
        assert(ucl_object_compare(ucl_object_find_key(again, "loaf9"), ucl_object_find_key(top, "loaf9")) == 0);
        ucl_object_unref(again);
        free(written);
    }
    edit(top);
    assert(count_values(top) > count && !ucl_object_validate(schema, ucl_object_find_key(top, "oven"), &error));
    ucl_object_unref(top);
    ucl_object_unref(schema);
    static const char *broken[] = {"a = \"open", "a = [1, 2}", "/* open", ".unknown x", "a = \"\\u12x\""};
    for (int i = 0; i < 5; i++) assert(!parse(broken[i], 0));
    return 0;
}
