/* Parses Markdown whole and in pieces, edits the tree, and renders it in every format. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "cmark-gfm.h"

static const char SECTION[] =
    "# Harbour %d ##\n\nTides\n-----\n\nSome *light*, **heavy** and ***both _at_ once*** -- \"quoted\"... `a `` span`,\n"
    "a hard  \nbreak, \\*stars\\*, &copy; &#x20AC; \xc3\xa5, <b>tags</b>, <http://example.org/a?b=c&d> and <me@example.org>.\r\n"
    "[inline](/to%%20here \"title\"), [Ref %d], ![an *image*][ref %d], [missing], [[nested](a)](b) and a note[^n%d].\n\n"
    "[ref %d]: </a b> 'the title'\n\n[^n%d]: The note.\n\n"
    "> quoted\nlazily\n> > - deep\n> >\n> >   deeper\n\n1. one\n2. two\n   * inner\n\t* tabbed\n\n10) ten\n\n"
    "```c extra\nint x = 1 < 2;\n```\n\n    indented\n\n\n<div>\nraw\n</div>\n\n<!-- note -->\n\n***\n\n";

static int count(cmark_node *root, cmark_node_type type) {
    int found = 0;
    cmark_iter *iter = cmark_iter_new(root);
    for (cmark_event_type event; (event = cmark_iter_next(iter)) != CMARK_EVENT_DONE;)
        found += event == CMARK_EVENT_ENTER && cmark_node_get_type(cmark_iter_get_node(iter)) == type;
    cmark_iter_free(iter);
    return found;
}

static void expect(char *rendered, const char *part) {
    assert(strstr(rendered, part));
    free(rendered);
}

static void edit(cmark_node *root) {
    cmark_node *heading = cmark_node_first_child(root), *paragraph = cmark_node_new(CMARK_NODE_PARAGRAPH);
    cmark_node *link = cmark_node_new(CMARK_NODE_LINK);
    assert(cmark_node_set_url(link, "/first") && cmark_node_set_url(link, "/second") && cmark_node_set_title(link, "t"));
    for (int i = 0; i < 4; i++) {
        cmark_node *text = cmark_node_new(CMARK_NODE_TEXT);
        cmark_node_set_literal(text, i % 2 ? "b" : "a");
        assert(i % 2 ? cmark_node_append_child(link, text) : cmark_node_prepend_child(link, text));
    }
    assert(cmark_node_append_child(paragraph, link) && !cmark_node_append_child(link, paragraph));
    assert(cmark_node_insert_after(heading, paragraph));
    assert(cmark_node_insert_before(heading, cmark_node_last_child(root)));
    cmark_node *old = cmark_node_next(paragraph);
    assert(cmark_node_replace(old, cmark_node_new(CMARK_NODE_THEMATIC_BREAK)));
    cmark_node_free(old);
    cmark_node_free(heading);
    cmark_consolidate_text_nodes(root);
    assert(strcmp(cmark_node_get_literal(cmark_node_first_child(link)), "aabb") == 0);
}

int main(void) {
    static char text[8000];
    for (int i = 0; i < 4; i++) sprintf(text + strlen(text), SECTION, i, i, i, i, i, i);
    for (int i = 0; i < 40; i++) strcat(text, "a *long* line ");
    int options = CMARK_OPT_SMART | CMARK_OPT_FOOTNOTES | CMARK_OPT_VALIDATE_UTF8 | CMARK_OPT_UNSAFE;
    size_t size = strlen(text);
    char *html = cmark_markdown_to_html(text, size, options);
    assert(strstr(html, "<a href=\"/a%20b\" title=\"the title\">Ref 3</a>"));
    cmark_parser *parser = cmark_parser_new(options);
    for (size_t at = 0; at < size; at += 37) cmark_parser_feed(parser, text + at, size - at < 37 ? size - at : 37);
    cmark_node *root = cmark_parser_finish(parser);
    cmark_parser_free(parser);
    assert(count(root, CMARK_NODE_HEADING) == 8 && count(root, CMARK_NODE_CODE_BLOCK) >= 4);
    expect(cmark_render_html(root, options, NULL), html);
    expect(cmark_render_xml(root, CMARK_OPT_SOURCEPOS), "<strong");
    expect(cmark_render_man(root, 0, 60), ".SH");
    expect(cmark_render_latex(root, 0, 0), "\\emph{light}");
    edit(root);
    expect(cmark_render_plaintext(root, 0, 50), "aabb");
    char *markdown = cmark_render_commonmark(root, 0, 40);
    cmark_node *again = cmark_parse_document(markdown, strlen(markdown), options);
    assert(count(again, CMARK_NODE_EMPH) == count(root, CMARK_NODE_EMPH));
    cmark_node_free(again);
    cmark_node_free(root);
    free(markdown);
    free(html);
    return 0;
}
