/* Compiles patterns of every kind, good and bad, and searches with them singly and as a set. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include "oniguruma.h"

static const struct { const char *pattern, *text, *match; } SEARCHES[] = {
    {"\\b[a-z]+ing\\b", "a ringing song", "ringing"},
    {"(?i)stra\xc3\x9f" "e|rope", "the STRASSE", "STRASSE"},
    {"(?<year>\\d{4})-(?<month>\\d\\d)-\\k<month>", "1999-12-31 2004-02-02", "2004-02-02"},
    {"(?<nest>\\((?:[^()]|\\g<nest>)*\\))", "f(a(b)(c(d)))e)", "(a(b)(c(d)))"},
    {"(?<=\\$|EUR )\\d+(?!\\d|%)", "$12% EUR 345", "345"},
    {"(?<!a+b)c.", "aabc1 bc2", "c2"},
    {"[\\p{Greek}&&[^\xce\xb1]]+|[[:upper:]\\x{20AC}]{2}", "a\xce\xb1\xce\xb2\xce\xb3", "\xce\xb2\xce\xb3"},
    {"(?>a+)b|a++c|(x)?(?(1)y|z)", "aad xy", "xy"},
    {"(?x) ^ (\\w+?) \\s* = # a comment\n (.*) $", "#\nkey = value\nrest", "key = value"},
    {"(a|b*|(c))*?d{2,5}\\z", "abbcaddd", "abbcaddd"},
    {"/\\*(?~\\*/)\\*/", "x /* a * b */ c */", "/* a * b */"},
    {"lantern(s)?\\K\\R\\h+", "a land, a lane, two lanterns\r\nbeef", "\r\nbeef"},
    {"(?i:[k-m\xc3\xa5]){3}(?:ab){20,}?|\\X\\.", "e\xcc\x81.", "e\xcc\x81."},
    {"(.)(.)(.)(.)(.)(.)(.)(.)(.)(.)\\10\\9", "-abcdefghijji", "abcdefghijji"},
};
enum { COUNT = sizeof SEARCHES / sizeof *SEARCHES };

static int compile(regex_t **regex, const char *pattern, OnigErrorInfo *info) {
    const UChar *start = (const UChar *)pattern;
    return onig_new(regex, start, start + strlen(pattern), ONIG_OPTION_NONE, ONIG_ENCODING_UTF8, ONIG_SYNTAX_DEFAULT, info);
}

static int on_name(const UChar *name, const UChar *end, int count, int *groups, regex_t *regex, void *names) {
    assert(onig_name_to_backref_number(regex, name, end, NULL) == groups[count - 1]);
    ++*(int *)names;
    return 0;
}

int main(void) {
    OnigEncoding encoding = ONIG_ENCODING_UTF8;
    onig_initialize(&encoding, 1);
    OnigErrorInfo info;
    OnigRegion *region = onig_region_new();
    regex_t *regexes[COUNT], *regex;
    int names = 0, at;
    for (int i = 0; i < COUNT; i++) {
        assert(compile(&regexes[i], SEARCHES[i].pattern, &info) == ONIG_NORMAL);
        UChar *text = (UChar *)strdup(SEARCHES[i].text), *end = text + strlen(SEARCHES[i].text);
        assert(onig_search(regexes[i], text, end, end, text, region, ONIG_OPTION_NONE) >= 0);
        assert(onig_search(regexes[i], text, end, text, end, region, ONIG_OPTION_NONE) >= 0);
        size_t length = region->end[0] - region->beg[0];
        assert(length == strlen(SEARCHES[i].match) && memcmp(text + region->beg[0], SEARCHES[i].match, length) == 0);
        onig_foreach_name(regexes[i], on_name, &names);
        free(text);
    }
    assert(names == 3);
    UChar *text = malloc(600), message[ONIG_MAX_ERROR_MESSAGE_LEN];
    for (int i = 0; i < 600; i++) text[i] = "ab"[i % 2];
    assert(compile(&regex, "(?:(a)|b)*b", &info) == ONIG_NORMAL);
    assert(onig_match(regex, text, text + 600, text, region, ONIG_OPTION_NONE) == 600 && region->beg[1] == 598);
    onig_free(regex);
    OnigRegSet *set;
    assert(onig_regset_new(&set, COUNT, regexes) == ONIG_NORMAL);
    memcpy(text, "-- EUR 7 --", 11);
    assert(onig_regset_search(set, text, text + 11, text, text + 11, ONIG_REGSET_POSITION_LEAD, ONIG_OPTION_NONE, &at) == 6);
    onig_regset_free(set);
    static const char *bad[] = {"(a|[b", "[z-a]", "a(b)\\k<none>", "(?<a>\\g<a>)", "x\\p{Nothing}", "(a))", "*", "(a)\\2"};
    for (int i = 0; i < 8; i++) {
        int status = compile(&regex, bad[i], &info);
        assert(status < 0 && onig_error_code_to_str(message, status, &info) > 0);
    }
    free(text);
    onig_region_free(region, 1);
    return onig_end();
}
