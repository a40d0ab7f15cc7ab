/* Runs the script that it is given, with a function and an object written against the C API. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "mujs.h"

static void release(js_State *J, void *note) { free(note); }
static void collect(js_State *J) { js_gc(J, 0); js_pushundefined(J); }

static void new_note(js_State *J) {
    js_getregistry(J, "note");
    js_newuserdata(J, "note", strdup(js_tostring(J, 1)), release);
}

static void read_note(js_State *J) { js_pushstring(J, js_touserdata(J, 0, "note")); }

int main(int argc, char **argv) {
    static char script[1 << 16];
    assert(fread(script, 1, sizeof script, fopen(argv[1], "r")) > 0);
    js_State *J = js_newstate(NULL, NULL, 0);
    js_newobject(J);
    js_newcfunction(J, read_note, "read", 0);
    js_defproperty(J, -2, "read", JS_DONTENUM);
    js_setregistry(J, "note");
    js_newcfunction(J, new_note, "note", 1);
    js_setglobal(J, "note");
    js_newcfunction(J, collect, "collect", 0);
    js_setglobal(J, "collect");
    assert(js_ploadstring(J, "script", script) == 0);
    js_pushundefined(J);
    int status = js_pcall(J, 0);
    if (status) fprintf(stderr, "%s\n", js_tostring(J, -1));
    assert(status == 0);
    js_getglobal(J, "outcome");
    assert(strcmp(js_tostring(J, -1), "done") == 0);
    js_freestate(J);
    return 0;
}
