/* Runs the script that it is given, with a few functions written against the C API. */
#include <assert.h>
#include <stdio.h>
#include <string.h>
#include "lauxlib.h"
#include "lua.h"
#include "lualib.h"

static int new_counter(lua_State *L) {
    lua_Integer *count = lua_newuserdatauv(L, sizeof *count, 1);
    *count = luaL_optinteger(L, 1, 0);
    luaL_setmetatable(L, "counter");
    lua_pushfstring(L, "from %d", (int)*count);
    lua_setiuservalue(L, -2, 1);
    return 1;
}

static int step_counter(lua_State *L) {
    lua_Integer *count = luaL_checkudata(L, 1, "counter");
    lua_pushinteger(L, *count += lua_tointeger(L, lua_upvalueindex(1)));
    lua_getiuservalue(L, 1, 1);
    return 2;
}

int main(int argc, char **argv) {
    assert(argc == 2);
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    luaL_newmetatable(L, "counter");
    lua_pushinteger(L, 2);
    lua_pushcclosure(L, step_counter, 1);
    lua_setfield(L, -2, "__call");
    lua_pop(L, 1);
    lua_register(L, "counter", new_counter);
    /* The script's name must not depend on where the cache is, or the collector's steps would. */
    static char script[1 << 16];
    FILE *file = fopen(argv[1], "r");
    size_t size = fread(script, 1, sizeof script, file);
    fclose(file);
    int status = luaL_loadbuffer(L, script, size, "=script") || lua_pcall(L, 0, 1, 0);
    if (status) fprintf(stderr, "%s\n", lua_tostring(L, -1));
    assert(status == LUA_OK);
    assert(lua_isstring(L, -1) && strcmp(lua_tostring(L, -1), "done") == 0);
    lua_close(L);
    return 0;
}
