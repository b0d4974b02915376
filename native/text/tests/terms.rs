//! How terms and tables are written.

use ferrotrace_format::{Cut, CutKind, RecordDefinitions, Term};
use ferrotrace_text::{EventFormatter, Inspection, Structs, Syntax, TermFormatter, columns};

fn formatter(syntax: Syntax) -> EventFormatter<'static> {
    EventFormatter::new(syntax, "nonode@nohost", 60, false)
}

fn text(bytes: &str) -> Term {
    Term::Binary(bytes.as_bytes().into())
}

fn user() -> Term {
    Term::map([("__struct__", Term::atom("Elixir.User")), ("password", text("secret"))])
}

fn mfa(last: Term) -> Term {
    Term::Tuple(vec![Term::atom("Elixir.Shop"), Term::atom("price"), last])
}

#[test]
fn a_term_is_written_in_either_language() {
    let term =
        Term::List(vec![Term::Tuple(vec![Term::atom("key"), Term::map([("a", text("né"))])])]);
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
fn columns_stand_at_the_right_and_the_last_at_the_left() {
    let rows = [["calls", "function"], ["7", "f"]].map(|row| row.map(String::from).to_vec());
    assert_eq!(columns(&rows), ["calls  function", "    7  f"]);
}
