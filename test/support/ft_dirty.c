/* Sends from a dirty scheduler, so that a traced message is recorded there. */
#include <erl_nif.h>

static ERL_NIF_TERM dirty_send(ErlNifEnv *env, int argc, const ERL_NIF_TERM argv[]) {
    ErlNifPid to;
    if (!enif_get_local_pid(env, argv[0], &to)) return enif_make_badarg(env);
    enif_send(env, &to, NULL, argv[1]);
    return enif_make_atom(env, "ok");
}

/* Many messages in one call, each from an environment of its own. */
static ERL_NIF_TERM dirty_flood(ErlNifEnv *env, int argc, const ERL_NIF_TERM argv[]) {
    ErlNifPid to;
    if (!enif_get_local_pid(env, argv[0], &to)) return enif_make_badarg(env);
    for (int number = 0; number < 4000; number++) {
        ErlNifEnv *own = enif_alloc_env();
        enif_send(env, &to, own, enif_make_int(own, number));
        enif_free_env(own);
    }
    return enif_make_atom(env, "ok");
}

static ErlNifFunc functions[] = {
    {"send", 2, dirty_send, ERL_NIF_DIRTY_JOB_IO_BOUND},
    {"flood", 1, dirty_flood, ERL_NIF_DIRTY_JOB_IO_BOUND}};

ERL_NIF_INIT(ft_dirty, functions, NULL, NULL, NULL, NULL)
