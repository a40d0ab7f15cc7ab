/* Parses JSON, edits it and parses again, recovers from errors, walks the trees and runs queries. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "tree_sitter/api.h"

const TSLanguage *tree_sitter_json(void);

static TSPoint point_at(const char *text, size_t offset) {
    TSPoint point = {0, 0};
    for (size_t i = 0; i < offset; i++) point = text[i] == '\n' ? (TSPoint){point.row + 1, 0} : (TSPoint){point.row, point.column + 1};
    return point;
}

static unsigned count_nodes(TSNode node) {
    unsigned count = 1;
    for (uint32_t i = 0; i < ts_node_child_count(node); i++) count += count_nodes(ts_node_child(node, i));
    return count;
}

static void walk(TSTree *tree) {
    TSNode root = ts_tree_root_node(tree);
    TSTreeCursor cursor = ts_tree_cursor_new(root);
    unsigned count = 1;
    for (bool more = true; more; count += more) {
        if (ts_tree_cursor_goto_first_child(&cursor)) continue;
        while (more && !ts_tree_cursor_goto_next_sibling(&cursor)) more = ts_tree_cursor_goto_parent(&cursor);
    }
    assert(count == count_nodes(root));
    ts_tree_cursor_goto_descendant(&cursor, count / 2);
    TSTreeCursor copy = ts_tree_cursor_copy(&cursor);
    ts_tree_cursor_goto_previous_sibling(&copy);
    TSNode middle = ts_tree_cursor_current_node(&copy);
    assert(strlen(ts_node_type(ts_node_parent(middle))) > 0);
    TSNode leaf = ts_node_named_descendant_for_byte_range(root, 40, 41), next = ts_node_next_sibling(leaf);
    assert(ts_node_is_null(next) || ts_node_start_byte(next) >= ts_node_end_byte(leaf));
    ts_tree_cursor_delete(&copy);
    ts_tree_cursor_delete(&cursor);
}

static TSTree *replace(TSParser *parser, TSTree *tree, char *text, const char *old, const char *new) {
    size_t start = strstr(text, old) - text, old_end = start + strlen(old), new_end = start + strlen(new);
    TSInputEdit edit = {start, old_end, new_end, point_at(text, start), point_at(text, old_end)};
    memmove(text + new_end, text + old_end, strlen(text + old_end) + 1);
    memcpy(text + start, new, strlen(new));
    edit.new_end_point = point_at(text, new_end);
    TSTree *edited = ts_tree_copy(tree);
    ts_tree_edit(edited, &edit);
    TSTree *next = ts_parser_parse_string(parser, edited, text, strlen(text));
    uint32_t count;
    TSRange *ranges = ts_tree_get_changed_ranges(edited, next, &count);
    for (uint32_t i = 0; i < count; i++) assert(ranges[i].start_byte <= ranges[i].end_byte);
    free(ranges);
    ts_tree_delete(tree);
    ts_tree_delete(edited);
    return next;
}

static void search(TSTree *tree) {
    const char *source = "(pair key: (string) @key value: [(number) (true)] @value)\n"
                         "(array . (number) @first (_)* @rest)\n((comment)+ @note (#eq? @note \"x\"))";
    uint32_t offset, index, length, matches = 0, captures = 0;
    TSQueryError error;
    assert(!ts_query_new(tree_sitter_json(), "(pair (nothing))", 16, &offset, &error) && offset == 7);
    TSQuery *query = ts_query_new(tree_sitter_json(), source, strlen(source), &offset, &error);
    assert(query && ts_query_pattern_count(query) == 3);
    TSQueryCursor *cursor = ts_query_cursor_new();
    TSQueryMatch match;
    ts_query_cursor_exec(cursor, query, ts_tree_root_node(tree));
    for (; ts_query_cursor_next_match(cursor, &match); matches++)
        assert(ts_query_capture_name_for_id(query, match.captures[0].index, &length)[0] >= 'a');
    ts_query_cursor_set_byte_range(cursor, 0, 200);
    ts_query_cursor_exec(cursor, query, ts_tree_root_node(tree));
    for (; ts_query_cursor_next_capture(cursor, &match, &index); captures++)
        assert(ts_node_is_named(match.captures[index].node));
    assert(matches >= 15 && captures >= 8);
    ts_query_cursor_delete(cursor);
    ts_query_delete(query);
}

int main(void) {
    static char text[4000] = "[\n";
    for (int i = 0; i < 5; i++)
        sprintf(text + strlen(text), "{\"id\": %d, \"name\": \"b\xc3\xa5t\\n%d\", // note\n \"at\": [%d.5, null, {\"up\": true}]},\n", i, i, i);
    sprintf(text + strlen(text), "\"%0300d\"]", 1);
    TSParser *parser = ts_parser_new();
    assert(ts_parser_set_language(parser, tree_sitter_json()));
    TSTree *tree = ts_parser_parse_string(parser, NULL, text, strlen(text));
    char *before = ts_node_string(ts_tree_root_node(tree));
    walk(tree);
    search(tree);
    static const char *edits[][2] = {{"2.5", "[7, {}]"}, {"\"id\": 3,", "\"id\" 3 @@ ,,"}, {"[4.5", "{[ : 4.5"}, {"1, \"name\"", "1 \"name"}};
    for (int i = 0; i < 4; i++) tree = replace(parser, tree, text, edits[i][0], edits[i][1]);
    assert(ts_node_has_error(ts_tree_root_node(tree)));
    walk(tree);
    for (int i = 3; i >= 0; i--) tree = replace(parser, tree, text, edits[i][1], edits[i][0]);
    char *after = ts_node_string(ts_tree_root_node(tree));
    assert(strcmp(before, after) == 0);
    free(before);
    free(after);
    ts_tree_delete(tree);
    ts_parser_delete(parser);
    return 0;
}
