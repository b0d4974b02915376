/* The bytes that glibc's malloc has given out, which is where Rust's memory comes from. */
#include <erl_nif.h>

#ifdef __GLIBC__
#include <malloc.h>

static ERL_NIF_TERM in_use(ErlNifEnv *env, int argc, const ERL_NIF_TERM argv[]) {
    struct mallinfo2 info = mallinfo2();
    return enif_make_uint64(env, info.uordblks + info.hblkhd);
}

/* Gives the free pages between blocks back to the OS. */
static ERL_NIF_TERM trim(ErlNifEnv *env, int argc, const ERL_NIF_TERM argv[]) {
    malloc_trim(0);
    return enif_make_atom(env, "ok");
}

static ErlNifFunc functions[] = {{"in_use", 0, in_use}, {"trim", 0, trim}};

ERL_NIF_INIT(ft_malloc, functions, NULL, NULL, NULL, NULL)
#endif
