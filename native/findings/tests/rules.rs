//! Each rule on the records of a sick node, and on those of a healthy twin.

mod support;

use ferrotrace_format::Term::{Float, Integer, List, Tuple};
use ferrotrace_format::synthetic::pid;
use ferrotrace_format::{Id, IdKind, Kind, Term};

use support::{MILLISECOND, Trace, mfa};

const NONE: [&str; 0] = [];
const MIB: i64 = 1 << 20;

/// Ten seconds of one process, with a sample of 10 ms after every `step` milliseconds.
fn sampled(step: usize, state: &str) -> Trace {
    let mut trace = Trace::new(&[]);
    for time in (0..10_000).step_by(step) {
        let stack = List(vec![mfa("lists", "sort"), mfa("shop", "price")]);
        trace.record(
            time,
            "cpu",
            [
                ("ns", Integer(10 * MILLISECOND)),
                ("pid", pid(1)),
                ("state", Term::atom(state)),
                ("stack", stack),
            ],
        );
    }
    trace
}

#[test]
fn hot_code_is_the_function_of_the_user_s_own_that_calls_the_library() {
    assert_eq!(sampled(10, "erlang").found(), ["cpu: shop:price/1"]);
    assert!(sampled(10, "erlang").findings().all[0].text.contains("100% of it in lists:sort/1"));
    assert_eq!(sampled(200, "erlang").found(), NONE);
}

#[test]
fn collections_are_found_in_samples_and_are_no_hot_code() {
    assert_eq!(sampled(10, "gc").found(), ["gc: shop:price/1"]);
    assert_eq!(sampled(200, "gc").found(), NONE);
}

#[test]
fn collections_are_found_in_events() {
    let collecting = |milliseconds| {
        let mut trace = Trace::new(&[]);
        for time in (0..1000).step_by(100) {
            trace.event(time, Kind::GcMajorStart, 1, &[List(Vec::new())]);
            trace.event(time + milliseconds, Kind::GcMajorEnd, 1, &[List(Vec::new())]);
        }
        trace.found()
    };
    assert_eq!(collecting(60), ["gc: <0.1.0>"]);
    assert_eq!(collecting(5), NONE);
}

/// A sample each second, with one of the mailbox's lengths.
fn loaded(mailbox: &[i64], dirty_io_busy: f64) -> Trace {
    let mut trace = Trace::new(&[]);
    for (second, &length) in (0..).zip(mailbox) {
        let process = Term::map([("pid", pid(1)), ("mailbox", Integer(length))]);
        let busy = Term::map([("normal", Float(0.1)), ("dirty_io", Float(dirty_io_busy))]);
        let queues = Term::map([("dirty_io", Integer(40))]);
        trace.record(
            1000 * second,
            "processes",
            [("top", List(vec![process])), ("busy", busy), ("run_queues", queues)],
        );
    }
    trace
}

#[test]
fn a_mailbox_that_grows_or_stays_long_is_found_and_a_burst_is_not() {
    assert_eq!(loaded(&[0, 200, 400, 600], 0.0).found(), ["mailbox: <0.1.0>"]);
    assert_eq!(loaded(&[5000, 4000, 5000, 4500], 0.0).found(), ["mailbox: <0.1.0>"]);
    assert_eq!(loaded(&[0, 5000, 0, 0], 0.0).found(), NONE);
}

#[test]
fn full_dirty_schedulers_come_before_the_mailbox_that_they_hold_up() {
    assert_eq!(
        loaded(&[0, 200, 400], 1.0).found(),
        ["saturation: dirty I/O schedulers", "mailbox: <0.1.0>"]
    );
    assert_eq!(loaded(&[0, 0, 0], 0.5).found(), NONE);
}

/// A sample each second, in which one table has so many bytes.
fn with_table(sizes: impl IntoIterator<Item = i64>) -> Trace {
    let mut trace = Trace::new(&[]);
    for (second, bytes) in (0..).zip(sizes) {
        let table = [
            ("id", pid(9)),
            ("name", Term::atom("carts")),
            ("owner", pid(1)),
            ("rows", Integer(bytes / 100)),
            ("bytes", Integer(bytes)),
        ];
        trace.record(
            1000 * second,
            "memory",
            [("total", Integer(100 * MIB + bytes)), ("tables", List(vec![Term::map(table)]))],
        );
    }
    trace
}

#[test]
fn steady_growth_names_its_table_and_one_step_up_is_none() {
    assert_eq!(with_table((0..9).map(|second| second * 5 * MIB)).found(), ["memory: carts"]);
    assert_eq!(with_table([0, 0, 0, 40, 40, 40, 40, 40, 40].map(|size| size * MIB)).found(), NONE);
}

#[test]
fn slow_growth_is_only_a_doubt() {
    let findings = with_table((0..9).map(|second| second * MIB / 20)).findings();
    assert_eq!((findings.all.len(), findings.doubts.len()), (0, 1));
    assert!(with_table([MIB; 9]).findings().doubts.is_empty());
}

#[test]
fn a_call_that_is_rarely_slow_is_found_and_one_that_always_is_is_not() {
    let calls = |usual| {
        let mut trace = Trace::new(&[]);
        (0..30).for_each(|call| {
            trace.call((1000 * call, 1000 * call + if call == 7 { 500 } else { usual }), 1, 1)
        });
        trace.found()
    };
    assert_eq!(calls(1), ["slow_call: a1000:a1001/1"]);
    assert_eq!(calls(400), NONE);
}

#[test]
fn a_crash_is_found_and_an_orderly_end_is_not() {
    let exiting = |reason| {
        let mut trace = Trace::new(&[]);
        trace.event(0, Kind::Exit, 1, &[reason]);
        trace.findings().all
    };
    let crashes = exiting(Tuple(vec![Term::atom("badarith"), List(vec![mfa("shop", "price")])]));
    assert_eq!(crashes[0].text, "<0.1.0> crashed in shop:price/1 with badarith");
    assert!(exiting(Tuple(vec![Term::atom("shutdown"), Term::atom("idle")])).is_empty());
}

/// Five requests of `<0.1.0>`, which take 100 ms each. `work` is given the start of each.
fn following(work: impl Fn(&mut Trace, i64)) -> Vec<String> {
    let mut trace = Trace::new(&[("follow", "")]);
    for start in (0..5).map(|number| 200 * number) {
        trace.record(start, "request", [("pid", pid(1))]);
        trace.call_event(start, Kind::Call, 1, 1);
        work(&mut trace, start);
        trace.call_event(start + 100, Kind::ReturnFrom, 1, 1);
        trace.record(start + 100, "request_end", [("pid", pid(1))]);
    }
    trace.found()
}

#[test]
fn a_call_that_a_request_repeats_is_found() {
    let repeating = |times| {
        following(|trace, start| {
            (0..times).for_each(|call| trace.call((start + 4 * call, start + 4 * call + 3), 1, 2))
        })
    };
    assert_eq!(repeating(20), ["repeated_call: a1000:a1002/1"]);
    assert_eq!(repeating(3), NONE);
}

/// The send and the receipt of a message that has `<0.1.0>`'s token.
fn message(trace: &mut Trace, (sent, taken): (i64, i64), (from, to): (u32, u32), content: Term) {
    for (tag, time, process) in [("send", sent, from), ("receive", taken, to)] {
        let serial = Tuple(vec![Integer(0), Integer(sent)]);
        trace.event(
            time,
            Kind::SeqTrace,
            process,
            &[pid(1), Tuple(vec![Term::atom(tag), serial, pid(from), pid(to), content.clone()])],
        );
    }
}

#[test]
fn waiting_in_a_server_s_mailbox_is_found_and_its_own_work_is_not() {
    let waiting = |milliseconds: i64| {
        following(|trace, start| {
            let tag = Term::Id(
                Id {
                    kind: IdKind::Reference,
                    node: "nonode@nohost".into(),
                    creation: 0,
                    words: [start as u32; 3].into(),
                }
                .into(),
            );
            let call = Tuple(vec![
                Term::atom("$gen_call"),
                Tuple(vec![pid(1), tag.clone()]),
                Term::atom("price"),
            ]);
            message(trace, (start + 1, start + 1 + milliseconds), (1, 2), call);
            message(trace, (start + 90, start + 91), (2, 1), Tuple(vec![tag, Term::atom("ok")]));
        })
    };
    assert_eq!(waiting(80), ["queueing: <0.2.0>"]);
    assert_eq!(waiting(1), NONE);
}

#[test]
fn a_rule_whose_evidence_is_missing_says_how_to_record_it() {
    let flags =
        |trace: Trace| Vec::from_iter(trace.findings().unseen.iter().map(|unseen| unseen.option));
    let others = [
        "--sample-memory 1s",
        "'SPEC -> duration'",
        "--spans",
        "--follow-entry SPEC",
        "--events procs,receive,log",
    ];
    assert_eq!(flags(sampled(200, "erlang")), [&["--sample-processes 1s"], &others[..]].concat());
    // A trace of an earlier release has samples of processes, but not where they wait.
    let first = ["--sample-cpu", "--sample-processes 1s"];
    assert_eq!(flags(loaded(&[0, 0, 0], 0.0)), [&first, &others[..]].concat());
}

/// Ten seconds of CPU samples of one process. `sample` gives the state and the stack at each millisecond, if any.
fn with_samples(
    header: &[(&str, &str)],
    sample: impl Fn(i64) -> Option<(&'static str, Vec<Term>)>,
) -> Trace {
    let mut trace = Trace::new(header);
    for time in (0..10_000).step_by(10) {
        let Some((state, stack)) = sample(time) else { continue };
        let data = [
            ("ns", Integer(10 * MILLISECOND)),
            ("pid", pid(1)),
            ("state", Term::atom(state)),
            ("stack", List(stack)),
        ];
        trace.record(time, "cpu", data);
    }
    trace
}

#[test]
fn whose_code_a_module_is_comes_from_the_header() {
    let hot = |header| {
        let stack = vec![
            mfa("gleam@list", "map"),
            mfa("Elixir.Jason.Decoder", "value"),
            mfa("file_cache", "read"),
        ];
        with_samples(header, |_| Some(("erlang", stack.clone()))).found()
    };
    assert_eq!(hot(&[]), ["cpu: 'Elixir.Jason.Decoder':value/1"]);
    let header =
        [("own_code", "=file_cache"), ("library_code", "Elixir.Jason"), ("platform_code", "file")];
    assert_eq!(hot(&header), ["cpu: file_cache:read/1"]);
}

#[test]
fn a_gleam_node_has_its_functions_written_as_in_gleam() {
    let stack = vec![mfa("gleam@list", "map"), mfa("app@orders", "describe")];
    let trace = with_samples(&[("language", "gleam")], |_| Some(("erlang", stack.clone())));
    assert_eq!(trace.found(), ["cpu: app/orders.describe/1"]);
}

#[test]
fn a_process_that_is_hot_in_many_of_otp_s_functions_is_found() {
    let names = ["a", "b", "c", "d", "e", "f"];
    let stack =
        |time: i64| vec![mfa("dets_v9", names[time as usize / 10 % 6]), mfa("dets", "init")];
    assert_eq!(
        with_samples(&[], |time| Some(("erlang", stack(time)))).found(),
        ["cpu: dets:init/1"]
    );
}

#[test]
fn a_long_nif_stalls_and_a_bif_or_a_function_that_the_vm_works_for_does_not() {
    let holding = |module, first_state| {
        let stack = vec![mfa(module, "work"), mfa("shop", "sign")];
        let state = |time| if time == 0 { first_state } else { "native" };
        with_samples(&[], |time| (time % 1000 < 150).then(|| (state(time), stack.clone()))).found()
    };
    assert_eq!(holding("crypto", "native"), ["stall: shop:sign/1"]);
    assert_eq!(holding("ets", "native"), NONE);
    assert_eq!(holding("relay", "erlang"), NONE);
}

#[test]
fn collections_are_told_with_the_hot_function_of_the_same_processes() {
    let state = |time: i64| if time % 20 == 0 { "gc" } else { "erlang" };
    let findings =
        with_samples(&[], |time| Some((state(time), vec![mfa("shop", "add")]))).findings().all;
    assert_eq!(Vec::from_iter(findings.iter().map(|finding| finding.kind)), ["cpu"]);
    assert!(findings[0].text.starts_with("100% of CPU (10.00s) is under shop:add/1"));
    assert!(findings[0].text.contains("50% of CPU (5.00s) is garbage collection"));
}

#[test]
fn an_idle_node_is_not_told_to_sample_what_it_did() {
    let trace = with_samples(&[("options", "#{sample_cpu => true}")], |_| None);
    assert!(trace.findings().unseen.iter().all(|unseen| unseen.option != "--sample-cpu"));
}

#[test]
fn an_exception_that_elixir_has_written_reads_as_its_reason_and_frame() {
    let logged =
        |text: String| Tuple(vec![Term::atom("string"), Term::Binary(text.into_bytes().into())]);
    let mut trace = Trace::new(&[("language", "elixir"), ("library_code", "Elixir.Ecto")]);
    for id in 0..3 {
        let text = format!(
            "** (Ecto.NoResultsError) no user {id}\n    (ecto 3.12.0) lib/ecto/repo.ex:164: Ecto.Repo.one!/3\n    \
             (shop 0.1.0) lib/shop/users.ex:12: anonymous fn/1 in Shop.Users.show/2\n"
        );
        trace.log(id, 1, logged(text));
        trace.log(id, 2, logged(format!("the mailer gave up after {id} tries")));
    }
    assert_eq!(
        Vec::from_iter(trace.findings().all.into_iter().map(|finding| finding.text)),
        [
            "<0.1.0> crashed in Shop.Users.show/2 (users.ex:12) with (Ecto.NoResultsError) no user 0. \
             The trace has 2 more such failures",
            "<0.2.0> logged error: the mailer gave up after 0 tries. The trace has 2 more such errors"
        ]
    );
}
