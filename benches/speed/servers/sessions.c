// A module for redis with a use after free. Its session is made as the server starts, long before any recording
// of the end begins. `session.close` frees it, and `session.user` still reads it.
#include <stdlib.h>
#include <string.h>

struct user { char name[32]; };
struct session { struct user *user; long requests; };

typedef int command(void *context, void **arguments, int count);
static int (*reply)(void *context, const char *text);
static struct session *current;

static int close_session(void *context, void **arguments, int count) {
    free(current->user);
    current->user = NULL;
    free(current);
    return reply(context, "OK");
}

static int name_user(void *context, void **arguments, int count) {
    current->requests++;
    return reply(context, strlen(current->user->name) ? current->user->name : "nobody");
}

// A context begins with the function that looks up the others.
int RedisModule_OnLoad(void *context) {
    int (*look_up)(const char *name, void *function) = *(void **)context;
    void (*describe)(void *context, const char *name, int version, int api);
    int (*add)(void *context, const char *name, command *run, const char *flags, int first, int last, int step);
    look_up("RedisModule_SetModuleAttribs", &describe);
    look_up("RedisModule_CreateCommand", &add);
    look_up("RedisModule_ReplyWithSimpleString", &reply);
    describe(context, "sessions", 1, 1);
    current = calloc(1, sizeof *current);
    current->user = calloc(1, sizeof *current->user);
    strcpy(current->user->name, "operator");
    return add(context, "session.close", close_session, "", 0, 0, 0) || add(context, "session.user", name_user, "", 0, 0, 0);
}
