/* Parses documents with a DTD, entities and namespaces: whole, in pieces, as UTF-16 and broken. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "expat.h"

struct tally { XML_Parser parser; int depth, elements; unsigned long digest; };

static void mix(struct tally *tally, const char *text, size_t size) {
    for (size_t i = 0; i < size; i++) tally->digest = tally->digest * 31 + text[i];
}

static void mix_string(void *tally, const char *text) { if (text) mix(tally, text, strlen(text)); }
static void on_text(void *tally, const char *text, int size) { mix(tally, text, size); }
static void on_pair(void *tally, const char *a, const char *b) { mix_string(tally, a); mix_string(tally, b); }

static void on_start(void *data, const char *name, const char **attributes) {
    struct tally *tally = data;
    tally->depth++;
    mix_string(tally, name);
    for (; *attributes; attributes += 2) on_pair(tally, attributes[0], attributes[1]);
    tally->elements++;
}

static void on_end(void *data, const char *name) {
    ((struct tally *)data)->depth--;
    mix_string(data, name);
}

static void walk(struct tally *tally, XML_Content *model) {
    mix_string(tally, model->name);
    for (unsigned i = 0; i < model->numchildren; i++) walk(tally, &model->children[i]);
}

static void on_element_declaration(void *data, const char *name, XML_Content *model) {
    mix_string(data, name);
    walk(data, model);
    XML_FreeContentModel(((struct tally *)data)->parser, model);
}

static void on_attribute_declaration(void *tally, const char *element, const char *name, const char *type,
                                     const char *fallback, int required) {
    on_pair(tally, element, name);
    on_pair(tally, type, required ? NULL : fallback);
}

static int on_external(XML_Parser parser, const char *context, const char *base, const char *system, const char *public) {
    const char *text = context ? "<?xml version='1.0' encoding='ISO-8859-1'?><b:note>caf\xe9 &port;</b:note>"
                               : "<!ENTITY % on 'INCLUDE'><![%on;[<!ENTITY far 'away'>]]><![IGNORE[ <!x> ]]>";
    on_pair(XML_GetUserData(parser), base, system);
    mix_string(XML_GetUserData(parser), public);
    XML_Parser inner = XML_ExternalEntityParserCreate(parser, context, NULL);
    int status = XML_Parse(inner, text, strlen(text), 1);
    XML_ParserFree(inner);
    return status;
}

static size_t document(char *out) {
    char *at = out + sprintf(out,
        "<?xml version='1.0'?>\r\n<!DOCTYPE fleet PUBLIC '-//fleet//EN' 'fleet.dtd' [\n"
        "<!ELEMENT fleet (ship+, (deck | b:note)*, log?)><!ELEMENT ship (#PCDATA | deck)*>\n"
        "<!ATTLIST ship id ID #REQUIRED rig (sloop|ketch) 'sloop' tags NMTOKENS ' a  b ' b:flag CDATA 'red'>\n"
        "<!NOTATION png SYSTEM 'viewer'><!ENTITY logo SYSTEM 'logo.png' NDATA png>\n"
        "<!ENTITY port 'Br&#233;st'><!ENTITY home '<deck>at &port;</deck>'><!ENTITY note SYSTEM 'note.xml'>\n"
        "]>\n<fleet xmlns='urn:fleet' xmlns:b='urn:a-rather-long-name-for-the-namespace-of-boats'><?sort by name?>");
    for (int i = 0; i < 14; i++)
        at += sprintf(at, "<ship id=' s%d ' xmlns:n%d='urn:%d' n%d:to='&port; &amp;\r\n&#x20AC;'>\xc3\xa5 &home;&far;"
                          "<!-- %d\r\n --><![CDATA[<%d>]]><b:empty%d/></ship>\n", i, i, i, i, i, i, i);
    at += sprintf(at, "&note;<log");
    for (int i = 0; i < 70; i++) at += sprintf(at, " %sentry%d='%d'", i % 4 ? "" : "b:", i, i);
    at += sprintf(at, " long='%01500d&lt;'>", 7);
    for (int i = 0; i < 6; i++) at += sprintf(at, "<b:deck%0*d>", i * 60 + 1, i);
    for (int i = 5; i >= 0; i--) at += sprintf(at, "</b:deck%0*d>", i * 60 + 1, i);
    return at + sprintf(at, "</log></fleet>\n<!-- end -->") - out;
}

static unsigned long parse(XML_Parser parser, const char *text, size_t size, size_t piece) {
    struct tally tally = {.parser = parser};
    XML_SetHashSalt(parser, 77);
    XML_SetUserData(parser, &tally);
    XML_SetBase(parser, "harbour/");
    XML_SetElementHandler(parser, on_start, on_end);
    XML_SetCharacterDataHandler(parser, on_text);
    XML_SetCommentHandler(parser, mix_string);
    XML_SetProcessingInstructionHandler(parser, on_pair);
    XML_SetNamespaceDeclHandler(parser, on_pair, mix_string);
    XML_SetElementDeclHandler(parser, on_element_declaration);
    XML_SetAttlistDeclHandler(parser, on_attribute_declaration);
    XML_SetExternalEntityRefHandler(parser, on_external);
    XML_SetParamEntityParsing(parser, XML_PARAM_ENTITY_PARSING_ALWAYS);
    for (size_t at = 0; at < size; at += piece) {
        size_t length = size - at < piece ? size - at : piece;
        char *copy = memcpy(malloc(length), text + at, length);
        enum XML_Status status = XML_Parse(parser, copy, length, at + length == size);
        assert(status == XML_STATUS_OK);
        free(copy);
    }
    assert(tally.depth == 0 && tally.elements == 51);
    assert(XML_ParserReset(parser, NULL));
    return tally.digest;
}

int main(void) {
    static char text[16000], wide[32000] = "\xff\xfe";
    size_t size = document(text), wide_size = 2;
    for (size_t i = 0; i < size; i++, wide_size += 2) wide[wide_size] = text[i] == '\xc3' ? text[++i] + 0x40 : text[i];
    XML_Parser parser = XML_ParserCreateNS(NULL, '|');
    unsigned long digest = parse(parser, text, size, size);
    assert(parse(parser, text, size, 211) == digest);
    assert(parse(parser, wide, wide_size, 1500) == digest);
    XML_ParserFree(parser);
    parser = XML_ParserCreate(NULL);
    assert(parse(parser, text, size, 900) != digest);
    static const char *broken[] = {"<a>\n<b></a>", "<a x='1'\n x='2'/>", "<a>\n&none;</a>", "<a>\n\xff</a>", "<a/>\n<b/>",
                                   "<!DOCTYPE a [<!ENTITY e '&e;'>]>\n<a>&e;</a>", "<a>\n<![CDATA[x"};
    for (int i = 0; i < 7; i++) {
        XML_SetHashSalt(parser, 77);
        assert(XML_Parse(parser, broken[i], strlen(broken[i]), 1) == XML_STATUS_ERROR);
        assert(XML_GetCurrentLineNumber(parser) == 2 && strlen(XML_ErrorString(XML_GetErrorCode(parser))) > 0);
        XML_ParserReset(parser, "UTF-8");
    }
    XML_ParserFree(parser);
    return 0;
}
