//! What lines, trees and filters give, with no VM.

use std::sync::Arc;

use ferrotrace_analysis::driver::{Driver, Moment, Scope, Settings, bare_process};
use ferrotrace_format::synthetic::{Builder, function, source};
use ferrotrace_format::{Fields, Kind, Term};
use ferrotrace_text::time::TimeZone;
use ferrotrace_views::events::{
    Colour, Filter, Layout, Listing, ListingOptions, Painter, Tag, pattern,
};

/// `<0.1.0>` calls `a1001`, which calls `a1002`. Three events are dropped, `<0.2.0>` calls `a1002`, and a
/// record of an unknown kind follows. Each comes a microsecond after the one before.
fn file() -> Vec<u8> {
    let mut builder = Builder::new(0);
    builder.header(&[("spec", ""), ("start", "0")]);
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
    builder.record(6000, "weather", &Term::map([("wind", Term::Integer(7))])).end("stopped")
}

fn printed(options: ListingOptions, scope: Scope, zone: &TimeZone) -> Vec<String> {
    let mut listing = Listing::new(options);
    let driver =
        Driver::run(source(file()), Settings { scope, ..Settings::default() }, &mut listing)
            .unwrap();
    let (entries, layout) = (listing.next_batch().0, Layout { painter: Painter::PLAIN, zone });
    entries
        .iter()
        .map(|entry| layout.entry(listing.options.formatter(&driver.reading(), 60), entry))
        .collect()
}

/// The last digit of each line's time.
fn shown(options: ListingOptions, scope: Scope) -> String {
    printed(options, scope, &TimeZone::UTC).iter().map(|line| &line[14..15]).collect()
}

fn admitted(filter: Filter) -> String {
    shown(ListingOptions { filter, ..ListingOptions::default() }, Scope::default())
}

#[test]
fn a_line_has_the_local_time_the_process_and_the_duration() {
    let lines =
        printed(ListingOptions::default(), Scope::default(), &TimeZone::posix("WEST1").unwrap());
    assert_eq!(lines[3], "23:00:00.000003 <0.1.0> a1000:a1001/1 -> 1  3us\n");
}

#[test]
fn a_record_of_an_unknown_kind_is_printed_as_its_term() {
    let lines = printed(ListingOptions::default(), Scope::default(), &TimeZone::UTC);
    assert_eq!(lines[6], "00:00:00.000006 ferrotrace: weather #{wind => 7}\n");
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
fn a_tree_has_a_call_under_its_caller() {
    let options = ListingOptions { draws_trees: true, ..ListingOptions::default() };
    assert_eq!(
        printed(options, Scope::default(), &TimeZone::UTC)[0],
        "    3us a1000:a1001/1 -> 1                <0.1.0>  at 00:00:00.000000\n    \
         1us └ a1000:a1002/1 -> 2\n\n"
    );
}

#[test]
fn a_filter_by_function_or_process_still_shows_gaps() {
    assert_eq!(
        admitted(Filter {
            functions: Some(Arc::new(|function| &*function.name == "a1002")),
            ..Filter::default()
        }),
        "1245"
    );
    let scope = Scope { processes: vec![bare_process(" #PID<0.2.0>")], ..Scope::default() };
    assert_eq!(shown(ListingOptions::default(), scope), "45");
}

#[test]
fn a_result_has_its_duration_although_its_call_is_before_the_scope() {
    let scope = Scope {
        since: Some(Moment::Offset(3000)),
        until: Some(Moment::Offset(3500)),
        ..Scope::default()
    };
    assert_eq!(
        printed(ListingOptions::default(), scope, &TimeZone::UTC),
        ["00:00:00.000003 <0.1.0> a1000:a1001/1 -> 1  3us\n"]
    );
}

#[test]
fn only_the_last_entries_can_be_asked_for() {
    assert_eq!(
        shown(ListingOptions { last: Some(2), ..ListingOptions::default() }, Scope::default()),
        "56"
    );
}

#[test]
fn a_filter_by_tag_takes_classes_and_records() {
    let tags = ["return", ":gap"].map(|name| Tag::parse(name).unwrap()).to_vec();
    assert_eq!(admitted(Filter { tags, ..Filter::default() }), "234");
    assert!(Tag::parse("cal").unwrap_err().contains("call, return_to"));
}

#[test]
fn an_exclusion_outranks_a_match() {
    let (matching, exclude) = (vec![pattern("a1000").unwrap()], vec![pattern("->").unwrap()]);
    assert_eq!(admitted(Filter { matching, exclude, ..Filter::default() }), "015");
}
