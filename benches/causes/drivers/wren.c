/* Runs the script that it is given, with a module, a foreign class and calls from C, on a small heap. */
#include <assert.h>
#include <stdio.h>
#include <string.h>
#include "wren.h"

static int errors;

static void on_error(WrenVM *vm, WrenErrorType type, const char *module, int line, const char *message) {
    errors += strlen(message) > 0;
}

static WrenLoadModuleResult load(WrenVM *vm, const char *name) {
    return (WrenLoadModuleResult){.source = "var Depth = 12\nclass Tide {\n static at(hour) { hour % Depth }\n}"};
}

static void new_counter(WrenVM *vm) {
    double *count = wrenSetSlotNewForeign(vm, 0, 0, sizeof *count);
    *count = wrenGetSlotDouble(vm, 1);
}

static void step_counter(WrenVM *vm) {
    double *count = wrenGetSlotForeign(vm, 0);
    wrenEnsureSlots(vm, 2);
    wrenSetSlotDouble(vm, 1, ++*count);
    wrenSetSlotNewList(vm, 0);
    wrenInsertInList(vm, 0, -1, 1);
}

static WrenForeignClassMethods bind_class(WrenVM *vm, const char *module, const char *name) {
    return (WrenForeignClassMethods){.allocate = new_counter};
}

static WrenForeignMethodFn bind_method(WrenVM *vm, const char *module, const char *name, bool is_static, const char *signature) {
    return strcmp(signature, "step()") == 0 ? step_counter : NULL;
}

int main(int argc, char **argv) {
    static char script[1 << 16];
    FILE *file = fopen(argv[1], "r");
    assert(fread(script, 1, sizeof script - 1, file) > 0);
    fclose(file);
    WrenConfiguration configuration;
    wrenInitConfiguration(&configuration);
    configuration.errorFn = on_error;
    configuration.loadModuleFn = load;
    configuration.bindForeignClassFn = bind_class;
    configuration.bindForeignMethodFn = bind_method;
    configuration.initialHeapSize = configuration.minHeapSize = 150000;
    configuration.heapGrowthPercent = 8;
    WrenVM *vm = wrenNewVM(&configuration);
    assert(wrenInterpret(vm, "main", script) == WREN_RESULT_SUCCESS);
    assert(wrenInterpret(vm, "bad", "var x = (1 +\nclass {") == WREN_RESULT_COMPILE_ERROR);
    assert(wrenInterpret(vm, "worse", "Fn.new { 1.nothing }.call()") == WREN_RESULT_RUNTIME_ERROR && errors > 2);
    wrenEnsureSlots(vm, 2);
    wrenGetVariable(vm, "main", "greet", 0);
    WrenHandle *greet = wrenGetSlotHandle(vm, 0), *call = wrenMakeCallHandle(vm, "call(_)");
    for (int i = 0; i < 3; i++) {
        wrenCollectGarbage(vm);
        wrenEnsureSlots(vm, 2);
        wrenSetSlotHandle(vm, 0, greet);
        wrenSetSlotString(vm, 1, "skipper");
        assert(wrenCall(vm, call) == WREN_RESULT_SUCCESS && strcmp(wrenGetSlotString(vm, 0), "ahoy, skipper") == 0);
    }
    wrenReleaseHandle(vm, greet);
    wrenReleaseHandle(vm, call);
    wrenFreeVM(vm);
    return 0;
}
