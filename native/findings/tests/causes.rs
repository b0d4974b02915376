//! The rules on waits, leaks and limits: each on the looks at a sick node, and on those at a healthy twin.

mod support;

use ferrotrace_format::Term::{self, Binary, Integer, List, Tuple};
use ferrotrace_format::synthetic::pid;

use support::{MILLISECOND, Trace, mfa};

type Pairs = Vec<(&'static str, Term)>;

const NONE: [&str; 0] = [];
const SECOND: i64 = 1000 * MILLISECOND;
const MIB: i64 = 1 << 20;
const CALL: &str = "gen:do_call shop:quote web:request web:connection";
const READ: &str = "prim_inet:recv0 shop:fetch shop:quote web:request";

fn atom(name: &str) -> Term {
    Term::atom(name)
}

/// From `module:name` for each frame, the innermost first.
fn stack(frames: &str) -> Term {
    let frame = |text: &str| {
        let (module, name) = text.split_once(':').unwrap();
        let file = Binary(format!("{module}.erl").into_bytes().into());
        Tuple(vec![atom(module), atom(name), Integer(1), file, Integer(7)])
    };
    List(frames.split(' ').map(frame).collect())
}

/// A `waits` record. What `more` has goes before the usual.
fn wait(role: &str, count: i64, frames: &str, more: &[(&'static str, Term)]) -> Pairs {
    let usual = [
        ("role", atom(role)),
        ("count", Integer(count)),
        ("status", atom("waiting")),
        ("stack", stack(frames)),
        ("kind", mfa("web", "connection")),
        ("pid", pid(900)),
        ("calling", atom(if frames.starts_with("gen:") { "true" } else { "false" })),
        ("idle", atom(if frames.starts_with("gen_server:loop") { "true" } else { "false" })),
    ];
    [more, &usual].concat()
}

/// Callers of `<0.1.0>`, of which so many go on in each second.
fn callers(count: i64, frames: &str, worked: i64) -> Pairs {
    wait("group", count, frames, &[("on", pid(1)), ("worked", Integer(worked))])
}

fn server(number: u32, mailbox: i64, frames: &str, more: &[(&'static str, Term)]) -> Pairs {
    let name = atom(["", "pricer", "stock"][number as usize]);
    wait(
        "awaited",
        1,
        frames,
        &[&[("pid", pid(number)), ("kind", name), ("mailbox", Integer(mailbox))], more].concat(),
    )
}

/// Six looks, a second apart. `records` is given the number of each, and gives its records by their kind.
fn looking(records: impl Fn(i64) -> Vec<(&'static str, Pairs)>) -> Trace {
    let mut trace = Trace::new(&[]);
    for look in 0..6 {
        let of_look = [("look", Integer(look + 1)), ("ns", Integer(look.min(1) * SECOND))];
        for (kind, pairs) in [vec![("kinds", Vec::new())], records(look)].concat() {
            trace.record(1000 * look, kind, [&pairs[..], &of_look].concat());
        }
    }
    trace
}

fn waiting(waits: &[Pairs]) -> Trace {
    looking(|_| waits.iter().map(|wait| ("waits", wait.clone())).collect())
}

fn first_text(trace: Trace) -> String {
    trace.findings().all.remove(0).text
}

#[test]
fn a_server_with_a_queue_is_a_bottleneck_and_one_that_puts_its_answers_off_is_not() {
    let busy = [callers(40, CALL, 20), server(1, 39, "prim_inet:recv0 rates:fetch", &[])];
    assert_eq!(
        first_text(waiting(&busy)),
        "pricer is a bottleneck: 40 processes wait for it, for about 2.00s each. \
         It waits on a socket in rates:fetch/1 (rates.erl:7). \
         Its callers wait in shop:quote/1 (shop.erl:7), called from web:request/1 (web.erl:7)"
    );
    assert_eq!(
        waiting(&[callers(40, CALL, 20), server(1, 0, "gen_server:loop", &[])]).found(),
        NONE
    );
}

#[test]
fn a_burst_that_is_served_at_once_is_no_bottleneck() {
    let timed = |ns| {
        let times =
            vec![("timed", Integer(40)), ("timed_ended", Integer(40)), ("timed_ns", Integer(ns))];
        waiting(&[[times, callers(40, CALL, 40)].concat(), server(1, 39, "shop:handle_call", &[])])
            .found()
    };
    assert_eq!(timed(60 * MILLISECOND), ["bottleneck: pricer"]);
    assert_eq!(timed(5 * MILLISECOND), NONE);
}

#[test]
fn requests_with_no_monitor_are_matched_with_a_mailbox_by_their_number() {
    let with = |count| {
        let crowd = wait("group", count, "shop:print web:request", &[("worked", Integer(10))]);
        waiting(&[crowd, server(1, 29, "prim_inet:recv0 labels:serve", &[])]).found()
    };
    assert_eq!(with(30), ["bottleneck: pricer"]);
    assert_eq!(with(300), NONE);
}

#[test]
fn the_root_of_a_chain_is_the_cause_of_the_queues_before_it() {
    let chain = [
        callers(40, CALL, 20),
        wait("group", 9, "gen:do_call shop:reserve", &[("on", pid(2)), ("worked", Integer(3))]),
        server(1, 39, "gen:do_call shop:reserve", &[("on", pid(2))]),
        server(2, 8, "timer:sleep stock:count", &[]),
    ];
    assert_eq!(waiting(&chain).found(), ["bottleneck: stock"]);
}

#[test]
fn a_circle_is_a_deadlock_unless_its_members_only_monitor_each_other() {
    let circle = |mailbox| {
        let waits_for =
            |number, other| server(number, mailbox, "gen:do_call shop:ask", &[("on", pid(other))]);
        waiting(&[callers(5 * mailbox, CALL, 0), waits_for(1, 2), waits_for(2, 1)])
    };
    assert_eq!(circle(1).found(), ["deadlock: pricer"]);
    assert!(first_text(circle(1)).starts_with("pricer and stock are in a deadlock"));
    assert_eq!(circle(0).found(), NONE);
}

#[test]
fn a_bottleneck_explains_growing_memory_unless_a_table_has_that() {
    let growing = |in_table: i64| {
        let trace = looking(|look| {
            let bytes = Integer(in_table * look);
            let table = Term::map([("id", pid(9)), ("name", atom("carts")), ("bytes", bytes)]);
            let total = Integer((200 + 5 * look) * MIB);
            vec![
                ("waits", callers(40, CALL, 20)),
                ("waits", server(1, 39, READ, &[])),
                ("memory", vec![("total", total), ("tables", List(vec![table]))]),
            ]
        });
        trace.found()
    };
    assert_eq!(growing(0), ["bottleneck: pricer"]);
    assert_eq!(growing(5 * MIB), ["bottleneck: pricer", "memory: carts"]);
}

/// `holders` gives their number at each look.
fn pool(waiters: &str, holder: &str, holders: impl Fn(i64) -> i64) -> Trace {
    looking(|look| {
        let lent = [
            ("lender", pid(1)),
            ("holders", Integer(holders(look))),
            ("still_ns", Integer(look * SECOND)),
        ];
        let waits = [
            callers(20, waiters, 10),
            server(1, 0, "gen_server:loop", &[]),
            wait("holder", holders(look), holder, &lent),
        ];
        waits.map(|wait| ("waits", wait)).into()
    })
}

#[test]
fn a_dry_pool_names_what_its_holders_do_and_workers_that_wait_for_a_job_are_none() {
    assert_eq!(
        first_text(pool(CALL, READ, |_| 8)),
        "The pool pricer has run dry: 20 processes wait for it, for about 2.00s each. \
         All 8 of its holders wait on a socket in shop:fetch/1 (shop.erl:7), called from shop:quote/1 (shop.erl:7), \
         from web:request/1 (web.erl:7)"
    );
    assert_eq!(pool("gen:do_call jobs:next jobs:worker", READ, |_| 8).found(), NONE);
    assert_eq!(pool(CALL, READ, |look| 1 + 7 * (look % 2) * (look / 3)).found(), NONE);
}

#[test]
fn idle_holders_have_leaked_only_if_that_does_harm_which_is_then_its_symptom() {
    assert_eq!(pool(CALL, "shop:session", |_| 8).found(), NONE);
    let mut trace = pool(CALL, "shop:session", |_| 8);
    let reason = Tuple(vec![atom("timeout"), List(vec![mfa("shop", "quote")])]);
    trace.event(5000, ferrotrace_format::Kind::Exit, 30, &[reason]);
    let findings = trace.findings().all;
    assert!(
        findings.len() == 1
            && findings[0].text.ends_with("they seem to have leaked what they hold")
    );
    assert_eq!(findings[0].evidence, ["1 failure in shop:quote/1 with timeout"]);
}

fn load(total: i64) -> (&'static str, Pairs) {
    ("processes", vec![("total", Integer(total)), ("scanned", Integer(total))])
}

#[test]
fn a_crowd_that_grows_piles_up_and_one_that_comes_and_goes_does_not() {
    let crowd = |growth: i64| {
        looking(|look| {
            let more = [("born", Integer(20)), ("inbound", atom("true"))];
            vec![
                load(600 + growth * look),
                ("waits", wait("group", 500 + growth * look, READ, &more)),
            ]
        })
    };
    assert!(first_text(crowd(20)).starts_with("600 processes pile up, 20 more each second"));
    assert_eq!(crowd(0).found(), NONE);
}

#[test]
fn requests_that_wait_long_on_a_service_are_found_and_clients_that_are_silent_are_not() {
    let reading = |inbound, born| {
        let more = [("born", Integer(born)), ("young", Integer(50)), ("inbound", atom(inbound))];
        let times = [
            ("timed", Integer(50)),
            ("timed_ended", Integer(50)),
            ("timed_ns", Integer(SECOND / 20)),
        ];
        waiting(&[wait("group", 50, READ, &[more, times].concat())]).found()
    };
    assert_eq!(reading("false", 25), ["waiting: shop:fetch/1"]);
    assert_eq!(reading("false", 50), NONE);
    assert_eq!(reading("true", 25), NONE);
}

#[test]
fn requests_that_wake_and_sleep_again_retry_and_periodic_workers_do_not() {
    let sleeping = |young| {
        let more = [("worked", Integer(30)), ("young", Integer(young))];
        waiting(&[wait("group", 50, "timer:sleep shop:submit web:request", &more)]).found()
    };
    assert_eq!(sleeping(50), ["waiting: shop:submit/1"]);
    assert_eq!(sleeping(0), NONE);
}

#[test]
fn several_that_wait_for_a_lock_contend_for_it() {
    let locked = |count| {
        waiting(&[wait("group", count, "timer:sleep global:random_sleep ledger:post", &[])]).found()
    };
    assert_eq!(locked(30), ["waiting: ledger:post/1"]);
    assert_eq!(locked(1), NONE);
}

#[test]
fn a_full_link_or_a_peer_that_does_not_read_is_back_pressure() {
    let link = |queued| {
        let suspended = wait("group", 40, "replica:ship", &[("status", atom("suspended"))]);
        let links = vec![("links", List(vec![Tuple(vec![atom("standby@two"), Integer(queued)])]))];
        looking(|_| vec![("levels", links.clone()), ("waits", suspended.clone())]).found()
    };
    assert_eq!(link(MIB), ["backpressure: standby@two"]);
    assert_eq!(link(100), NONE);
    let sender =
        |mailbox| waiting(&[server(1, mailbox, "prim_inet:send feed:deliver", &[])]).found();
    assert_eq!(sender(200), ["backpressure: pricer"]);
    assert_eq!(sender(0), NONE);
}

#[test]
fn a_mailbox_that_is_never_read_is_found_however_short_if_its_server_is_held() {
    let unread = |frames: &'static str| {
        looking(|look| {
            let top = List(vec![Term::map([("pid", pid(1)), ("mailbox", Integer(12))])]);
            vec![
                ("processes", vec![("top", top)]),
                ("waits", server(1, 12, frames, &[("still_ns", Integer(look * SECOND))])),
            ]
        })
    };
    assert!(
        first_text(unread("sys:suspend_loop")).contains("stays at about 12 messages. It is stuck")
    );
    assert_eq!(unread("shop:loop").found(), NONE);
}

/// One kind of process. `reading` is given the number of each look.
fn of_a_kind(
    more: impl Fn(i64) -> Vec<(&'static str, Pairs)>,
    reading: impl Fn(i64) -> Pairs,
) -> Trace {
    looking(|look| {
        let kind = Term::map(
            [reading(look), vec![("kind", mfa("shop", "cursor")), ("count", Integer(1))]].concat(),
        );
        [vec![("kinds", vec![("kinds", List(vec![kind]))])], more(look)].concat()
    })
}

fn level(name: &'static str, used: i64, limit: i64) -> (&'static str, Term) {
    (name, Tuple(vec![Integer(used), Integer(limit)]))
}

#[test]
fn a_kind_that_grows_and_never_ends_leaks_and_explains_its_limit() {
    let growing = |died| {
        let levels = |look| {
            vec![
                load(9100 + 50 * look),
                ("levels", vec![level("processes", 9100 + 50 * look, 10_000)]),
            ]
        };
        of_a_kind(levels, |look| {
            vec![("count", Integer(9000 + 50 * look)), ("died", Integer(died))]
        })
    };
    assert_eq!(
        first_text(growing(0)),
        "Processes of shop:cursor/1 leak: there are 9,250, 50 more each second, and none has ended in 5.00s. \
         The limit of 10,000 is 13 seconds away. nonode@nohost is at 94% of its limit on processes, with 9,350 of 10,000"
    );
    assert_eq!(growing(200).found(), ["limit: processes"]);
}

#[test]
fn each_level_is_a_finding_near_its_limit() {
    for (key, name) in [("atoms", "atoms"), ("ports", "ports"), ("descriptors", "file descriptors")]
    {
        let at = |used| looking(|_| vec![("levels", vec![level(key, used, 1024)])]).found();
        assert_eq!((at(991), at(700)), (vec![format!("limit: {name}")], Vec::new()));
    }
}

fn callers_of(topic: &str, calls: i64, more: &[(&'static str, Term)]) -> (&'static str, Pairs) {
    let usual = [
        ("stack", stack("shop:make web:request")),
        ("calls", Integer(calls)),
        ("pid", pid(1)),
        ("processes", Integer(1)),
    ];
    let caller = Term::map([more, &usual].concat());
    (
        "callers",
        vec![("topic", atom(topic)), ("ns", Integer(SECOND)), ("callers", List(vec![caller]))],
    )
}

#[test]
fn sockets_that_are_never_closed_leak() {
    let owning = |closed| {
        looking(|look| {
            let counts = [("count", Integer(1500 + 20 * look)), ("closed", Integer(closed))];
            let owner = Term::map(
                [&counts[..], &[("what", atom("sockets")), ("kind", atom("hooks"))]].concat(),
            );
            vec![("levels", vec![("owners", List(vec![owner]))]), callers_of("ports", 20, &[])]
        })
    };
    assert!(first_text(owning(0)).starts_with(
        "hooks leaks sockets: it owns 1,600, 20 more each second, and none has been closed in 5.00s. They are opened in shop:make/1"
    ));
    assert_eq!(owning(100).found(), NONE);
}

#[test]
fn atoms_leak_if_a_caller_makes_them_and_not_as_code_is_loaded() {
    let rising = |calls| {
        looking(|look| {
            vec![
                ("levels", vec![level("atoms", 50_000 + 200 * look, 1 << 20)]),
                callers_of("atoms", calls, &[]),
            ]
        })
        .found()
    };
    assert_eq!(rising(200), ["leak: shop:make/1"]);
    assert_eq!(rising(1), NONE);
}

#[test]
fn monitors_and_timers_leak_unless_they_are_taken_back() {
    for topic in ["monitors", "timers"] {
        let setting = |undone| {
            looking(|look| {
                let levels = vec![
                    ("bookkeeping", Integer(50 * MIB + 50_000 * look)),
                    level("processes", 200, 1 << 20),
                ];
                vec![
                    ("levels", levels),
                    callers_of(
                        topic,
                        500,
                        &[("undone", Integer(undone)), ("delay_ms", Integer(1000))],
                    ),
                ]
            })
        };
        assert_eq!(
            (setting(0).found(), setting(490).found()),
            (vec!["leak: <0.1.0>".into()], Vec::new())
        );
    }
}

#[test]
fn a_persistent_term_that_is_replaced_often_stalls_a_node_of_many_processes() {
    let with = |processes| {
        looking(|_| {
            vec![
                ("levels", vec![level("processes", processes, 1 << 20)]),
                callers_of("persistent_terms", 25, &[]),
            ]
        })
        .found()
    };
    assert_eq!(with(3000), ["stall: shop:make/1"]);
    assert_eq!(with(100), NONE);
}

#[test]
fn binaries_of_an_idle_process_are_found_and_those_in_use_are_not() {
    let holding = |still: i64| {
        let memory = |_| {
            vec![("memory", vec![("total", Integer(250 * MIB)), ("binary", Integer(200 * MIB))])]
        };
        of_a_kind(memory, |look| {
            vec![("binaries", Integer(190 * MIB)), ("still_ns", Integer(still * look))]
        })
        .found()
    };
    assert_eq!(holding(SECOND), ["leak: shop:cursor/1"]);
    assert_eq!(holding(0), NONE);
}

#[test]
fn slices_that_keep_big_binaries_are_found_and_whole_ones_are_not() {
    let showing = |shown| {
        let table = Term::map([
            ("id", pid(9)),
            ("name", atom("titles")),
            ("binaries", Integer(200 * MIB)),
            ("shown", Integer(shown)),
        ]);
        looking(|_| {
            vec![(
                "memory",
                vec![("total", Integer(250 * MIB)), ("tables", List(vec![table.clone()]))],
            )]
        })
        .found()
    };
    assert_eq!(showing(MIB / 10), ["leak: titles"]);
    assert_eq!(showing(190 * MIB), NONE);
}

#[test]
fn a_heap_that_keeps_what_it_gains_is_a_doubt_and_one_that_fills_with_garbage_is_not() {
    let filling = |survives: i64| {
        let sizes = |look| {
            vec![
                ("memory", Integer(60 * MIB)),
                ("in_use", Integer((30 + look) * MIB)),
                ("survived", Integer(survives * look)),
            ]
        };
        of_a_kind(|_| vec![("memory", vec![("total", Integer(100 * MIB))])], sizes)
            .findings()
            .doubts
            .len()
    };
    assert_eq!((filling(MIB), filling(0)), (1, 0));
}

#[test]
fn a_stack_that_keeps_growing_leaks_and_a_deep_one_does_not() {
    let growing = |step: i64| {
        of_a_kind(|_| Vec::new(), |look| vec![("stack", Integer(MIB + step * look))]).found()
    };
    assert_eq!(growing(30_000), ["leak: shop:cursor/1"]);
    assert_eq!(growing(0), NONE);
}
