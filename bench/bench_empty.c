/* A tracer that does nothing: the least that any tracer can cost. */
#include <erl_nif.h>

static ERL_NIF_TERM yes;

static int load(ErlNifEnv *env, void **private, ERL_NIF_TERM info) {
    yes = enif_make_atom(env, "trace");
    return 0;
}

static ERL_NIF_TERM answer(ErlNifEnv *env, int argc, const ERL_NIF_TERM argv[]) {
    return yes;
}

static ErlNifFunc functions[] = {{"enabled", 3, answer}, {"trace", 5, answer}};

ERL_NIF_INIT(bench_empty, functions, load, NULL, NULL, NULL)
