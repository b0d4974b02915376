//! Any bytes, through the reader and every fold. Checksums are not looked at in this build.

#![no_main]

use ferrotrace_analysis::requests::Requests;
use ferrotrace_analysis::{
    By, Calls, Leaf, Lookahead, Memory, Only, Paths, Profile, Replay, Statistics, Trees,
};
use ferrotrace_format::{Event, Source, Meta, SecretNames, Step, external};
use ferrotrace_report::diff::Diff;
use ferrotrace_report::findings::Findings;
use ferrotrace_report::{Survey, page};
use ferrotrace_views::requests::NamedRequest;
use ferrotrace_views::samples::{CpuTable, CpuView, Grouping, ProcessTable, overview};
use ferrotrace_views::{
    Layout, Painter, StatsOrder, StatsTable, Syntax, Top, EventFormatter, request_json,
};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut profile = Replay::new(
        Profile::new([By::Function, By::Module, By::Process, By::Edge][bytes.len() % 4]),
        Lookahead::default(),
    );
    let mut paths = Replay::new(Paths::default(), Lookahead::default());
    let mut trees =
        Replay::new(Trees::new((bytes.len() % 3 == 0).then_some(1000)), Lookahead::default());
    let (mut calls, mut memory) =
        (Calls::new(Some(Only::Exceptions), Lookahead::default()), Memory::new(None));
    let (mut statistics, mut requests) = (Statistics::default(), Requests::default());
    let (mut survey, mut has_begun) = (Survey::new(Syntax::Elixir, Lookahead::default()), false);
    let mut take = |event: &Event, meta: &Meta| {
        if !std::mem::replace(&mut has_begun, true) {
            survey.begin(event, meta, &[meta]);
        }
        survey.take(event, meta);
        event.to_term().iter().for_each(|term| external::write(term, &mut Vec::new()));
        profile.take(event, meta);
        paths.take(event, meta);
        trees.take(event, meta);
        trees.observer.ready.clear();
        event.record().inspect(|(_, data)| statistics.take(data, meta.identity));
        requests.take(event, meta);
        calls.place(event, meta);
        memory.take(event, meta, event.time);
    };
    // By way of a file, as a ring file is read in another order than it is written.
    let path = std::env::temp_dir().join(format!("ferrotrace-fuzz-{}", std::process::id()));
    std::fs::write(&path, bytes).unwrap();
    let Ok(mut files) = Source::open(std::slice::from_ref(&path), false) else { return };
    // Half of the inputs go through the scrubber first, as under `report` and `export`.
    let _ = files.redact(&SecretNames::new(Vec::new(), bytes.len() % 2 == 0));
    while let Ok(step @ (Step::Event | Step::Problem(_))) = files.advance() {
        if step == Step::Event {
            take(&files.event().unwrap(), files.meta().unwrap());
            let _ = files.run(&mut take);
        }
    }
    std::fs::remove_file(path).unwrap();
    let metas = Vec::from_iter(files.meta());
    let facts = survey.finish(&metas);
    let layout = Layout { painter: Painter { colour: false, unicode: true }, utc_offset: &|_| 0 };
    page::report(facts, &Findings::of(facts), layout);
    if let Ok(diff) = Diff::new([facts, facts], None) {
        page::diff(&diff, ["a", "b"], &[], facts.names());
    }
    requests.finish();
    for request in requests.ready {
        let named = NamedRequest::new(request, &metas, Syntax::Erlang);
        request_json::request(&named, EventFormatter::new(Syntax::Erlang, "", 80, true));
    }
    trees.finish(files.meta());
    Profile::finish(&mut profile, &metas);
    Top { replay: &profile, metas: &metas, syntax: Syntax::Elixir, order: None, callee: &|_| true }
        .lines(10);
    let (view, by) = (CpuView::new(&profile, &metas, Syntax::Erlang), profile.observer.by);
    let processes = ProcessTable::new(&profile.leaders, &metas, Syntax::Erlang, None);
    overview(&processes, &CpuTable::new(view, Grouping::By(by), None, &|_| true), &[], 10);
    let table =
        StatsTable::new(&statistics, StatsOrder::P99, EventFormatter::new(Syntax::Erlang, "", 80, false));
    table.lines(10);
    table.rows.iter().for_each(|row| drop(table.histogram(row)));
    Paths::finish(&mut paths, &metas);
    let _ =
        paths.observer.each(&[Leaf::Running, Leaf::Waiting], 0.01, |_, _, _, _| Ok::<_, ()>(()));
});
