/* Runs a scheduler one instruction at a time, and holds it at each new place until the CPU sampler's
 * timer has fired. So every instruction gets a sample, and not only those that chance picks. */
#define _GNU_SOURCE
#include <erl_nif.h>

#if defined(__x86_64__) && defined(__linux__)
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <time.h>
#include <ucontext.h>

#define TRAP_FLAG 0x100
#define LONGEST_INSTRUCTION 15
#define PLACES (1 << 22)
/* All of the JIT's instructions are sampled, the first native ones after them, and a part of the others. */
#define FIRST_NATIVE 3
#define NATIVE_ONE_IN 200

static volatile int is_stepping;
static uintptr_t thread_stack, last_pc, last_rsp, last_call;
static size_t thread_stack_size, steps_in_native;
static unsigned char seen[PLACES];
static char signal_stack[1 << 18];

/* SIGURG is blocked in the handler, so it arrives as that returns, at the instruction that was stopped.
 * A sample is recorded only if it stands for a whole millisecond of work, so this does that much.
 * If it does not come in ten seconds of CPU time, nothing is sampling, and the stepping ends. */
static void await_timer(void) {
    clock_t enough = clock() + CLOCKS_PER_SEC / 800, deadline = enough + 10 * CLOCKS_PER_SEC;
    sigset_t pending;
    do {
        sigpending(&pending);
        if (clock() > deadline) is_stepping = 0;
    } while (is_stepping && (!sigismember(&pending, SIGURG) || clock() < enough));
}

/* A place is an instruction together with the last call in Erlang code, as the JIT's helpers have many callers. */
static void on_step(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    uintptr_t pc = registers[REG_RIP], rsp = registers[REG_RSP];
    int is_on_erlang_stack = rsp - thread_stack >= thread_stack_size;
    if (is_on_erlang_stack && rsp == last_rsp - 8 && *(uintptr_t *)rsp - last_pc <= LONGEST_INSTRUCTION)
        last_call = last_pc;
    last_pc = pc;
    last_rsp = rsp;
    registers[REG_EFL] = is_stepping ? registers[REG_EFL] | TRAP_FLAG : registers[REG_EFL] & ~TRAP_FLAG;

    int is_native = dladdr((void *)pc, &(Dl_info){0});
    steps_in_native = is_native ? steps_in_native + 1 : 0;
    uint64_t place = ((pc * 0x9e3779b97f4a7c15 + last_call) * 0x9e3779b97f4a7c15 >> 32) % PLACES;
    if (seen[place]) return;
    seen[place] = 1;
    if (steps_in_native <= FIRST_NATIVE || place % NATIVE_ONE_IN == 0) await_timer();
}

static ERL_NIF_TERM start(ErlNifEnv *env, int argc, const ERL_NIF_TERM argv[]) {
    pthread_attr_t attributes;
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstack(&attributes, (void **)&thread_stack, &thread_stack_size);
    pthread_attr_destroy(&attributes);

    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
    struct sigaction action;
    memset(&action, 0, sizeof action);
    action.sa_sigaction = on_step;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigfillset(&action.sa_mask);
    sigaction(SIGTRAP, &action, NULL);
    is_stepping = 1;
    raise(SIGTRAP);
    return enif_make_atom(env, "ok");
}

static ERL_NIF_TERM stop(ErlNifEnv *env, int argc, const ERL_NIF_TERM argv[]) {
    int was_stepping = is_stepping;
    is_stepping = 0;
    return enif_make_atom(env, was_stepping ? "ok" : "no_timer");
}

static ErlNifFunc functions[] = {{"start", 0, start, 0}, {"stop", 0, stop, 0}};
#else
static ErlNifFunc functions[] = {};
#endif

ERL_NIF_INIT(ft_step, functions, NULL, NULL, NULL, NULL)
