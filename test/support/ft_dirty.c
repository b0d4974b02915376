/* Sends from a dirty scheduler, so that a traced message is recorded there. */
#include <erl_nif.h>

static ERL_NIF_TERM dirty_send(ErlNifEnv *env, int argc, const ERL_NIF_TERM argv[]) {
    ErlNifPid to;
    if (!enif_get_local_pid(env, argv[0], &to)) return enif_make_badarg(env);
    enif_send(env, &to, NULL, argv[1]);
    return enif_make_atom(env, "ok");
}

static ErlNifFunc functions[] = {{"send", 2, dirty_send, ERL_NIF_DIRTY_JOB_IO_BOUND}};

ERL_NIF_INIT(ft_dirty, functions, NULL, NULL, NULL, NULL)
