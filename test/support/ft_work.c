/* Native work for the CPU sampler to find, and a library that takes its signal or forbids its system calls. */
#include <erl_nif.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#ifdef __linux__
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

__attribute__((noinline)) unsigned long ft_churn(unsigned long steps) {
    volatile unsigned long state = 1;
    while (steps-- > 0) state = state * 6364136223846793005UL + 1;
    return state;
}

static ERL_NIF_TERM spin(ErlNifEnv *env, int argc, const ERL_NIF_TERM argv[]) {
    unsigned long steps;
    if (!enif_get_ulong(env, argv[0], &steps)) return enif_make_badarg(env);
    return enif_make_int(env, ft_churn(steps) & 1);
}

/* Keeps its scheduler for so many milliseconds, asleep. */
static ERL_NIF_TERM doze(ErlNifEnv *env, int argc, const ERL_NIF_TERM argv[]) {
    int ms;
    if (!enif_get_int(env, argv[0], &ms)) return enif_make_badarg(env);
    return enif_make_atom(env, poll(NULL, 0, ms) == 0 ? "ok" : "interrupted");
}

static volatile int is_released;

/* Tells the process in its argument, and keeps its scheduler until release/0. */
static ERL_NIF_TERM block(ErlNifEnv *env, int argc, const ERL_NIF_TERM argv[]) {
    ErlNifPid told;
    if (!enif_get_local_pid(env, argv[0], &told)) return enif_make_badarg(env);
    is_released = 0;
    enif_send(env, &told, NULL, enif_make_atom(env, "blocking"));
    while (!is_released) ft_churn(1000);
    return enif_make_atom(env, "ok");
}

static ERL_NIF_TERM release(ErlNifEnv *env, int argc, const ERL_NIF_TERM argv[]) {
    is_released = 1;
    return enif_make_atom(env, "ok");
}

static void on_signal(int number) {}

static volatile long taken;

static void count_signal(int number) { __atomic_fetch_add(&taken, 1, __ATOMIC_RELAXED); }

/* Sends its own thread so many signals, and gives how many of those it has not taken. */
static ERL_NIF_TERM lost_signals(ErlNifEnv *env, int argc, const ERL_NIF_TERM argv[]) {
    long count, before = taken;
    struct sigaction action;
    if (!enif_get_long(env, argv[0], &count)) return enif_make_badarg(env);
    memset(&action, 0, sizeof action);
    action.sa_handler = count_signal;
    sigaction(SIGVTALRM, &action, NULL);
    for (long sent = 0; sent < count; sent++) raise(SIGVTALRM);
    return enif_make_long(env, before + count - taken);
}

static ERL_NIF_TERM take_signal(ErlNifEnv *env, int argc, const ERL_NIF_TERM argv[]) {
    struct sigaction action;
    memset(&action, 0, sizeof action);
    action.sa_handler = on_signal;
    action.sa_flags = SA_ONSTACK | SA_RESTART;
    return enif_make_atom(env, sigaction(SIGURG, &action, NULL) == 0 ? "ok" : "error");
}

/* As a library that borrows the signal with signal() does, but for a flag whose loss is harmless. */
static ERL_NIF_TERM drop_signal_flag(ErlNifEnv *env, int argc, const ERL_NIF_TERM argv[]) {
    struct sigaction action;
    sigaction(SIGURG, NULL, &action);
    action.sa_flags &= ~SA_RESTART;
    return enif_make_atom(env, sigaction(SIGURG, &action, NULL) == 0 ? "ok" : "error");
}

static ERL_NIF_TERM has_signal(ErlNifEnv *env, int argc, const ERL_NIF_TERM argv[]) {
    struct sigaction action;
    sigaction(SIGURG, NULL, &action);
    return enif_make_atom(env, action.sa_handler == on_signal ? "true" : "false");
}

static ERL_NIF_TERM reset_signals(ErlNifEnv *env, int argc, const ERL_NIF_TERM argv[]) {
    signal(SIGPROF, SIG_DFL);
    signal(SIGURG, SIG_DFL);
    return enif_make_atom(env, "ok");
}

/* From now on Linux kills the VM for the system call in its argument, as systemd's SystemCallFilter has it do. */
static ERL_NIF_TERM forbid(ErlNifEnv *env, int argc, const ERL_NIF_TERM argv[]) {
#ifdef __linux__
    int is_timer = enif_is_identical(argv[0], enif_make_atom(env, "timer_create"));
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, is_timer ? SYS_timer_create : SYS_process_vm_readv, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {4, steps};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter) == 0)
        return enif_make_atom(env, "ok");
#endif
    return enif_make_atom(env, "error");
}

static ErlNifFunc functions[] = {
    {"spin", 1, spin, 0},
    {"dirty_spin", 1, spin, ERL_NIF_DIRTY_JOB_CPU_BOUND},
    {"doze", 1, doze, 0},
    {"block", 1, block, 0},
    {"release", 0, release, 0},
    {"lost_signals", 1, lost_signals, 0},
    {"take_signal", 0, take_signal, 0},
    {"drop_signal_flag", 0, drop_signal_flag, 0},
    {"has_signal", 0, has_signal, 0},
    {"reset_signals", 0, reset_signals, 0},
    {"forbid", 1, forbid, 0},
};

ERL_NIF_INIT(ft_work, functions, NULL, NULL, NULL, NULL)
