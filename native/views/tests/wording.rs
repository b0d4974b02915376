//! What terms, lines, trees and filters give, with no VM.

use ferrotrace_analysis::{Lookahead, Placement, Replay, Trees};
use ferrotrace_format::synthetic::{Builder, function, pid};
use ferrotrace_format::{
    Cut, CutKind, Event, Fields, Kind, Meta, Parts, Reader, RecordDefinitions, Step, Term,
};
use ferrotrace_views::filter::{Filter, Tag, glob};
use ferrotrace_views::scope::{Scope, bare_process};
use ferrotrace_views::text::{columns, time_of_day};
use ferrotrace_views::*;

const PLAIN: Layout =
    Layout { painter: Painter { colour: false, unicode: true }, utc_offset: &|_| 0 };

fn formatter(syntax: Syntax) -> EventFormatter<'static> {
    EventFormatter::new(syntax, "nonode@nohost", 60, false)
}

fn text(bytes: &str) -> Term {
    Term::Binary(bytes.as_bytes().into())
}

fn map(pairs: &[(&str, Term)]) -> Term {
    Term::Map(pairs.iter().map(|(key, value)| (Term::atom(key), value.clone())).collect())
}

fn user() -> Term {
    map(&[("__struct__", Term::atom("Elixir.User")), ("password", text("secret"))])
}

fn parts(message: Term, extra: Option<Term>) -> Parts {
    Parts { label: None, message, extra, match_result: None, scheduler: None }
}

fn mfa(last: Term) -> Term {
    Term::Tuple(vec![Term::atom("Elixir.Shop"), Term::atom("price"), last])
}

#[test]
fn a_term_is_written_in_either_language() {
    let term = Term::List(vec![Term::Tuple(vec![Term::atom("key"), map(&[("a", text("né"))])])]);
    assert_eq!(formatter(Syntax::Erlang).term(&term), r#"[{key,#{a => <<"né"/utf8>>}}]"#);
    assert_eq!(formatter(Syntax::Elixir).term(&term), r#"[key: %{a: "né"}]"#);
}

#[test]
fn a_long_argument_leaves_room_for_a_short_one() {
    let long = Term::List((1000..2000).map(Term::Integer).collect());
    let call = formatter(Syntax::Elixir).function(&mfa(Term::List(vec![long, Term::atom("last")])));
    assert!(call.starts_with("Shop.price([1000, ") && call.ends_with("…], :last)"), "{call}");
    assert!(call.chars().count() < 90, "{call}");
}

#[test]
fn a_record_gets_the_fields_of_its_own_module_and_none_where_modules_disagree() {
    let mut records = RecordDefinitions::default();
    records.define(("one".into(), "state".into(), vec!["socket".into()]));
    records.define(("two".into(), "state".into(), vec!["table".into()]));
    let state = Term::Tuple(vec![Term::atom("state"), Term::Integer(7)]);
    let written = ["one", "two", "three"].map(|module| {
        TermFormatter { records: Some((&records, module)), ..formatter(Syntax::Erlang).terms }
            .fit(&state, 60)
    });
    assert_eq!(written, ["#state{socket = 7}", "#state{table = 7}", "{state,7}"]);
}

#[test]
fn a_module_whose_records_are_unknown_borrows_any_but_those_that_every_module_has() {
    let mut records = RecordDefinitions::default();
    records.define(("one".into(), "state".into(), vec!["socket".into()]));
    records.define(("one".into(), "user".into(), vec!["id".into()]));
    let written = ["state", "user"].map(|name| {
        TermFormatter { records: Some((&records, "two")), ..formatter(Syntax::Erlang).terms }
            .fit(&Term::Tuple(vec![Term::atom(name), Term::Integer(7)]), 60)
    });
    assert_eq!(written, ["{state,7}", "#user{id = 7}"]);
}

#[test]
fn a_struct_that_inspect_has_not_written_shows_no_field() {
    let writer = |structs| TermFormatter { structs, ..formatter(Syntax::Elixir).terms };
    let cut = Term::Cut(Box::new(Cut { kind: CutKind::Map, prefix: user(), size: Some(9) }));
    let inspected = writer(Structs::Inspected {
        inspect: &|_| Inspection::Text("#User<>".into()),
        is_for_all: false,
    });
    assert_eq!(inspected.fit(&Term::List(vec![user(), cut]), 60), "[#User<>, %User{…}]");
    assert_eq!(
        writer(Structs::Inspected { inspect: &|_| Inspection::Hidden, is_for_all: false })
            .fit(&user(), 60),
        "%User{…}"
    );
    assert_eq!(writer(Structs::ByFields).fit(&user(), 60), r#"%User{password: "secret"}"#);
}

#[test]
fn a_line_has_the_local_time_the_process_and_the_duration() {
    let Term::Id(tracee) = pid(89) else { unreachable!() };
    let line = Line {
        wall_time: Some(3_723_000_456_789),
        kind: Kind::ReturnFrom,
        tracee: Some(&tracee),
        name: Some("pricer"),
        parts: &parts(mfa(Term::Integer(1)), Some(Term::atom("ok"))),
        placement: &Placement { depth: 0, duration: Some(48_000), call: None },
    };
    assert_eq!(
        Layout { utc_offset: &|_| 3600, ..PLAIN }.line(formatter(Syntax::Elixir), &line),
        "02:02:03.000456 <0.89.0> pricer  Shop.price/1 -> :ok  48us\n"
    );
}

#[test]
fn a_time_of_day_wraps_around_midnight() {
    assert_eq!(time_of_day(1_000, -3600), "23:00:00.000001");
}

#[test]
fn traced_text_cannot_steer_the_terminal() {
    let mut out = String::new();
    Painter { colour: true, unicode: true }.paint(Colour::Red, "a\x1b[2J\u{202e}", &mut out);
    assert_eq!(out, "\x1b[31ma\\x{1B}[2J\\x{202E}\x1b[0m");
}

#[test]
fn a_latin1_device_gets_only_what_it_can_show() {
    let mut out = String::new();
    Painter { colour: false, unicode: false }.paint(Colour::Red, "é日…", &mut out);
    assert_eq!(out, "é\\x{65E5}...");
}

#[test]
fn columns_stand_at_the_right_and_the_last_at_the_left() {
    let rows = [["calls", "function"], ["7", "f"]].map(|row| row.map(String::from).to_vec());
    assert_eq!(columns(&rows), ["calls  function", "    7  f"]);
}

/// `<0.1.0>` calls `a1001`, which calls `a1002`. Three events are dropped, and `<0.2.0>` calls `a1002`.
fn each_event(mut take: impl FnMut(&Event, &Meta)) {
    let mut builder = Builder::new(0);
    builder.block(0, |block| {
        let events =
            [(Kind::Call, 1), (Kind::Call, 2), (Kind::ReturnFrom, 2), (Kind::ReturnFrom, 1)];
        for (time, (kind, number)) in (0..).step_by(1000).zip(events) {
            let (symbol, returns) = (block.function(function(number)), kind == Kind::Call);
            block.begin(kind, 1, time, Fields { returns, extra: !returns, ..Fields::default() });
            block.symbol(symbol);
            if !returns {
                block.integer(number as i64);
            }
            block.finish();
        }
        block.gap(4000, 3, "buffer");
        let symbol = block.function(function(2));
        block.short(Kind::Call, 2, 5000, symbol);
    });
    let mut reader = Reader::default();
    reader.feed(&builder.end("stopped"));
    reader.finish();
    while reader.advance().unwrap() == Step::Event {
        take(&reader.event().unwrap(), reader.meta());
    }
}

#[test]
fn a_tree_has_a_call_under_its_caller() {
    let mut replay = Replay::new(Trees::new(None), Lookahead::default());
    replay.observer.choose(true);
    each_event(|event, meta| replay.take(event, meta));
    assert_eq!(
        PLAIN.tree(formatter(Syntax::Erlang), &replay.observer.ready[0]),
        "    3us a1000:a1001/1 -> 1                <0.1.0>  at 00:00:00.000000\n    \
         1us └ a1000:a1002/1 -> 2\n\n"
    );
}

/// The times, in microseconds, of the events that the filter admits.
fn admitted(filter: Filter) -> Vec<i64> {
    let mut times = Vec::new();
    each_event(|&event, meta| {
        let item = Item { event, meta, start: 0, home: "" };
        if filter.admits(&item, || event.kind.name().into()) {
            times.push(event.time / 1000);
        }
    });
    times
}

#[test]
fn a_filter_by_function_or_process_still_shows_gaps() {
    let functions = vec![glob("a1000:*2").unwrap()];
    assert_eq!(admitted(Filter { functions, ..Filter::default() }), [1, 2, 4, 5]);
    let scope = Scope { processes: vec![bare_process(" #PID<0.2.0>")], ..Scope::default() };
    assert_eq!(admitted(Filter { scope, ..Filter::default() }), [4, 5]);
}

#[test]
fn a_filter_by_tag_takes_classes_and_records() {
    let tags = ["return", ":gap"].map(|name| Tag::parse(name).unwrap()).to_vec();
    assert_eq!(admitted(Filter { tags, ..Filter::default() }), [2, 3, 4]);
    assert!(Tag::parse("cal").unwrap_err().contains("call, return_to"));
}

#[test]
fn an_exclusion_outranks_a_match() {
    let (matching, exclude) = (vec!["call|return".parse().unwrap()], vec!["from".parse().unwrap()]);
    assert_eq!(admitted(Filter { matching, exclude, ..Filter::default() }), [0, 1, 5]);
}
