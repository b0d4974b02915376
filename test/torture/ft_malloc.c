/* The bytes that glibc's malloc has given out, which is where Rust's memory comes from. */
#include <erl_nif.h>
#include <malloc.h>

static ERL_NIF_TERM in_use(ErlNifEnv *env, int argc, const ERL_NIF_TERM argv[]) {
    struct mallinfo2 info = mallinfo2();
    return enif_make_uint64(env, info.uordblks + info.hblkhd);
}

static ErlNifFunc functions[] = {{"in_use", 0, in_use}};

ERL_NIF_INIT(ft_malloc, functions, NULL, NULL, NULL, NULL)
