/* Renders one long page in several ways, from buffers of just its size. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include "html.h"

static const char PAGE[] =
    "# The \"garden\" -- it's (c) 1/2 done... #\n\nBeds\n====\n\nPaths\n-----\n\n### Deep *er*\n\n"
    "Some *light*, **heavy**, ***both***, _under_, ~~gone~~, ==marked==, x^2^(a b), `` a`b `` and $$x<y$$ \\(z\\).  \n"
    "A [link](<http://a.example/?x=1&y=\xc3\xa5> \"title\"), [one][Ref], [ref][], ![pic](p.png 'alt') and a note[^n] or two[^m].\n"
    "Go to www.example.com/a_(b), http://b.example/c. or mail x.y@example.org <http://c.example> <a@b.example> &amp; &#12; & \\*.\n\n"
    "[ref]: http://r.example\n  \"A title\"\n[other]: <o> (Other)\n[^n]: A note\n\n    with a second part.\n[^m]: More.\n\n"
    "> quoted\n> > twice\nlazily\n>\n> - in a list\n\n* one\n    1. inner\n    2. inner\n\n        block\n* two\n\n* three\n\n---\n\n"
    "\tcode\t<tabbed>\n    more\n\n```c\nint a;\n```\n\n~~~\nplain\n~~~\n\n"
    "| a | b | c |\n|:--|:-:|--:|\n| 1 | *2* | 3 |\n| 4 |\n\n<div class=\"x\">\n<p>raw</p>\n</div>\n\n<!-- aside -->\n\n<hr/>\n\n"
    "Inline <b>html</b>, <code>it's</code>, ``ticks'' and 3/4ths --- \"quotes\".\n";

static size_t count(const hoedown_buffer *html, const char *what) {
    size_t found = 0;
    for (size_t at = 0; at + strlen(what) <= html->size; at++) found += !memcmp(html->data + at, what, strlen(what));
    return found;
}

static hoedown_buffer *render(hoedown_renderer *renderer, hoedown_extensions extensions, size_t size, int copies) {
    hoedown_document *document = hoedown_document_new(renderer, extensions, 16);
    hoedown_buffer *html = hoedown_buffer_new(8);
    uint8_t *page = malloc(size * copies);
    for (int i = 0; i < copies; i++) memcpy(page + size * i, PAGE, size);
    if (copies == 1) hoedown_document_render_inline(document, html, page + size / 8, size / 4);
    hoedown_document_render(document, html, page, size * copies);
    free(page);
    hoedown_document_free(document);
    hoedown_html_renderer_free(renderer);
    return html;
}

int main(void) {
    const hoedown_extensions all = HOEDOWN_EXT_BLOCK | HOEDOWN_EXT_SPAN | HOEDOWN_EXT_SPACE_HEADERS;
    hoedown_buffer *html = render(hoedown_html_renderer_new(0, 3), all, sizeof PAGE - 1, 3);
    assert(count(html, "<table>") == 3 && count(html, "<blockquote>") == 6);
    assert(count(html, "<li") == count(html, "</li>") && count(html, "href=") > 20);
    hoedown_buffer *smart = hoedown_buffer_new(16);
    hoedown_html_smartypants(smart, html->data, html->size);
    assert(count(smart, "&hellip;") == 3);
    hoedown_buffer_slurp(smart, 300);
    hoedown_buffer_free(smart);
    hoedown_buffer_free(html);
    html = render(hoedown_html_toc_renderer_new(6), all, sizeof PAGE - 1, 2);
    assert(count(html, "<ul>") == count(html, "</ul>"));
    hoedown_buffer_free(html);
    for (size_t size = 40; size < sizeof PAGE; size += 97)
        hoedown_buffer_free(render(hoedown_html_renderer_new(size % 16, 0), size % 3 ? all : HOEDOWN_EXT_FLAGS, size, 1));
    return 0;
}
