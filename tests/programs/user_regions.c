// Every function of the user API. It compiles as C and as C++.
#include <omnitrace/causal.h>
#include <omnitrace/user.h>
#include <stdio.h>

// A region that outlives the function that begins it.
__attribute__((noipa)) static int begin_phase(int number) {
    char name[32];
    snprintf(name, sizeof name, "phase \"%d\"", number);
    return omnitrace_user_push_region(name);
}

static omnitrace_user_callbacks_t former = OMNITRACE_USER_CALLBACKS_INIT;

static int push_renamed(const char *name) {
    (void)name;
    return former.push_region ? former.push_region("renamed") : 1;
}

int main(void) {
    int result = begin_phase(1);
    for (int i = 0; i < 1000; i++) {
        OMNITRACE_CAUSAL_BEGIN("step")
        OMNITRACE_CAUSAL_END("step")
    }
    int16_t small = -3;
    uint64_t large = 1ull << 40;
    float half = 0.5f;
    omnitrace_annotation_t annotations[] = {{"small", OMNITRACE_I16, &small},
                                            {"large", OMNITRACE_U64, &large},
                                            {"half", OMNITRACE_FP32, &half},
                                            {"text", OMNITRACE_STRING, (void *)"a, b"},
                                            {"nothing", OMNITRACE_I32, NULL}};
    omnitrace_user_push_annotated_region("overlapping", annotations, 2);
    omnitrace_user_pop_region("phase \"1\"");
    omnitrace_user_pop_annotated_region("overlapping", annotations + 2, 3);
    OMNITRACE_CAUSAL_PROGRESS_NAMED("done")
    omnitrace_user_pop_region("never begun");

    omnitrace_user_callbacks_t own = OMNITRACE_USER_CALLBACKS_INIT;
    own.push_region = push_renamed;
    omnitrace_user_configure(OMNITRACE_USER_UNION_CONFIG, own, &former);
    omnitrace_user_push_region("left open");
    printf("%s\n", omnitrace_user_error_string(result));
    return 0;
}
