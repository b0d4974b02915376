//! A figure is true or absent, whatever was muted or dropped.

mod support;

use ferrotrace_analysis::calls::{By, Profile, ProfileRow, RowKey};
use ferrotrace_analysis::replay::TimeSplit;
use ferrotrace_analysis::samples::{Memory, MemorySamples};
use ferrotrace_analysis::stacks::{CallStacks, Unit};
use ferrotrace_analysis::trees::{TreeNode, Trees};
use ferrotrace_format::synthetic::pid;
use ferrotrace_format::{Kind, Term};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use support::Happening::{self, Call, Naming, Record, WithTerm};
use support::machine::{Action, FUNCTIONS, Loss, Lost, Machine, SCHEDULERS, TICK};
use support::{file, replay, run};

const TICKS: i64 = 150;

fn any_ticks() -> impl Strategy<Value = Vec<[Action; SCHEDULERS]>> {
    let action = prop_oneof![
        10 => Just(Action::Work),
        30 => (0..FUNCTIONS).prop_map(Action::Call),
        15 => Just(Action::Return),
        3 => Just(Action::Collect),
        10 => (0..8usize).prop_map(Action::Yield),
        2 => (0..8usize).prop_map(Action::DirtyIo),
        1 => Just(Action::Die),
    ];
    vec(proptest::array::uniform(action), TICKS as usize)
}

fn any_losses(of: Vec<Lost>) -> impl Strategy<Value = Vec<Loss>> {
    vec((select(of), 5..TICKS, 1..TICKS / 2), 1..6).prop_map(|all| {
        let mut apart: Vec<Loss> = Vec::new();
        for (lost, from, length) in all {
            let overlaps = |&(other, start, ticks): &Loss| {
                other == lost && start <= from + length && from <= start + ticks
            };
            if !apart.iter().any(overlaps) {
                apart.push((lost, from, length));
            }
        }
        apart
    })
}

fn functions() -> Vec<Lost> {
    (0..FUNCTIONS).map(Lost::Function).collect()
}

fn anything() -> Vec<Lost> {
    let classes = ["running", "running", "gc", "procs", "call"].map(Lost::Class);
    [&functions()[..], &classes, &[Lost::Everything; 3]].concat()
}

fn recording(machine: &Machine, is_tree: bool) -> Vec<u8> {
    file(if is_tree { &["call_tree"] } else { &[] }, &machine.events)
}

/// The number of a row's function or process.
fn number(row: &ProfileRow) -> u64 {
    match &row.key {
        RowKey::Function(function) => function.name[1..].parse::<u64>().unwrap() - 1000,
        RowKey::Process(_, id) => id.words[0].into(),
        other => panic!("{other:?} has no number"),
    }
}

fn on_cpu(spent: TimeSplit) -> i64 {
    spent.running() + spent.gc
}

/// With `gc` muted, a collection counts as running, so the two are taken together.
fn is_within(shown: TimeSplit, real: TimeSplit) -> bool {
    let parts = |spent: TimeSplit| [spent.wall, spent.waiting, spent.gc, on_cpu(spent)];
    shown.running() >= 0 && parts(shown).iter().zip(parts(real)).all(|(shown, real)| *shown <= real)
}

fn in_stacks(bytes: &[u8], unit: Unit) -> i64 {
    replay(bytes, CallStacks::new(unit, 0.01, Vec::new())).observer.times.total.nanoseconds
}

/// Checks on the way that children and unattributed time fit in their parent.
fn own_time_in(node: &TreeNode) -> i64 {
    let children: i64 = node.children.iter().filter_map(|child| child.duration).sum();
    assert_eq!(children + node.unattributed + node.own.wall, node.duration.unwrap_or(0));
    node.own.wall + node.children.iter().map(own_time_in).sum::<i64>()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(17), failure_persistence: None, ..Default::default() })]

    #[test]
    fn with_nothing_lost_every_time_is_exact(is_tree: bool, ticks in any_ticks()) {
        let machine = Machine::run(is_tree, &ticks, &[]);
        let replay = replay(&recording(&machine, is_tree), Profile::new(By::Function));
        for row in &replay.observer.rows {
            prop_assert_eq!(row.own, machine.own[&number(row)]);
            prop_assert_eq!(row.total, machine.total[&number(row)]);
        }
        prop_assert_eq!((replay.caveats.unattributed, replay.caveats.unknown_state), (0, 0));
    }

    #[test]
    fn nothing_gets_more_time_than_it_took(is_tree: bool, ticks in any_ticks(), losses in any_losses(anything())) {
        let machine = Machine::run(is_tree, &ticks, &losses);
        let bytes = recording(&machine, is_tree);
        for row in &replay(&bytes, Profile::new(By::Function)).observer.rows {
            let (own, total) = (machine.own[&number(row)], machine.total[&number(row)]);
            prop_assert!(is_within(row.own, own), "{row:?} has more than {own:?}");
            // The time after a death that a mute has hidden can be in a total, but only as unknown.
            let known = TimeSplit { wall: row.total.wall - row.total.unknown, unknown: 0, ..row.total };
            prop_assert!(is_within(known, total), "{row:?} has more than {total:?}");
        }
        let processes = replay(&bytes, Profile::new(By::Process)).observer.rows;
        for row in processes.iter().filter(|row| machine.of_process.contains_key(&number(row))) {
            let known = TimeSplit { wall: row.own.wall - row.own.unknown, unknown: 0, ..row.own };
            prop_assert!(is_within(known, machine.of_process[&number(row)]), "{row:?}");
        }
    }

    #[test]
    fn the_views_agree_and_fit_the_schedulers(is_tree: bool, ticks in any_ticks(), losses in any_losses(anything())) {
        let bytes = recording(&Machine::run(is_tree, &ticks, &losses), is_tree);
        let capacity = SCHEDULERS as i64 * TICKS * TICK;
        prop_assert!(in_stacks(&bytes, Unit::Running) <= capacity);
        let whole = in_stacks(&bytes, Unit::Wall);
        let in_trees: i64 = replay(&bytes, Trees::new(None)).observer.ready.iter().map(own_time_in).sum();
        for by in [By::Function, By::Module, By::Edge] {
            let replay = replay(&bytes, Profile::new(by));
            let sum = |part: fn(&ProfileRow) -> i64| replay.observer.rows.iter().map(part).sum::<i64>();
            let unattributed = sum(|row| row.unattributed.wall) + replay.observer.unattributed.wall;
            prop_assert!(sum(|row| on_cpu(row.own)) <= capacity);
            prop_assert_eq!((sum(|row| row.own.wall), unattributed), (in_trees, whole - in_trees));
            prop_assert_eq!(replay.caveats.unattributed, unattributed);
        }
    }

    /// The first function is never muted, and is in no other, so its calls are all there.
    #[test]
    fn a_muted_function_leaves_its_callers_total_exact(is_tree: bool, ticks in any_ticks(), losses in any_losses(functions().split_off(1))) {
        let machine = Machine::run(is_tree, &ticks, &losses);
        let rows = replay(&recording(&machine, is_tree), Profile::new(By::Function)).observer.rows;
        let total = rows.iter().find(|row| number(row) == 0).map(|row| row.total);
        prop_assert_eq!(total, machine.total.get(&0).copied());
    }

    #[test]
    fn no_process_has_more_binaries_than_its_node(
        samples in vec((0..1000i64, 0..1000i64), 1..6),
        collections in vec((1..5u64, 0..500i64), 1..20),
    ) {
        let sample = |&(binary, other): &(i64, i64)| {
            Record("memory", Term::map([("binary", Term::Integer(binary)), ("total", Term::Integer(binary + other))]))
        };
        let collection = |&(process, words): &(u64, i64)| {
            let size = Term::Tuple(vec![Term::atom("bin_vheap_size"), Term::Integer(words)]);
            WithTerm(Kind::GcMinorEnd, process, Term::List(vec![size]))
        };
        let events = samples[..1].iter().map(sample).chain(collections.iter().map(collection));
        let memory = memory_of(events.chain(samples[1..].iter().map(sample)));
        let node = memory.kinds["binary"].whole;
        for process in memory.processes().values() {
            prop_assert!(process.binaries.last <= node.last && process.binaries.max <= node.max);
            prop_assert!(process.binary_growth <= node.max - node.min);
        }
        let beside_binaries = memory.kinds["total"].whole.growth() - node.growth().max(0);
        prop_assert!(memory.unexplained() >= Some(beside_binaries));
    }
}

fn memory_of(events: impl IntoIterator<Item = Happening>) -> Memory {
    let bytes = file(&[], &Vec::from_iter((0..).zip(events)));
    run(&bytes, MemorySamples::default()).by_trace.remove(&0).unwrap()
}

#[test]
fn a_process_that_has_just_become_a_leader_has_grown_by_what_its_sample_says() {
    let leader = Term::map([
        ("pid", pid(1)),
        ("memory", Term::Integer(900)),
        ("growth", Term::Integer(800)),
    ]);
    let samples = [vec![], vec![leader]]
        .map(|top| Record("processes", Term::map([("top", Term::List(top))])));
    let growths = Vec::from_iter(memory_of(samples).processes().values().map(|one| one.growth()));
    assert_eq!(growths, [800]);
}

fn call(called: u64, caller: u64) -> Happening {
    Call { process: 1, called, caller: Some(caller), returns: false }
}

fn of_module(label: &'static str) -> Happening {
    let module = Term::Tuple(["a1000", "_", "_"].map(Term::atom).into());
    Record(label, Term::map([("functions", Term::List(vec![module]))]))
}

/// Each function's own time, unattributed time and total.
fn times(events: &[(i64, Happening)]) -> Vec<[i64; 3]> {
    let rows = replay(&file(&["call_tree"], events), Profile::new(By::Function)).observer.rows;
    rows.iter().map(|row| [row.own.wall, row.unattributed.wall, row.total.wall]).collect()
}

#[test]
fn a_muted_loop_gathers_no_time() {
    let events = [
        (0, Naming(Kind::Spawn, 2, None)),
        (0, call(0, 9)),
        (10, call(1, 9)),
        (30, of_module("muted")),
        (790, Record("mark", Term::atom("end"))),
    ];
    assert_eq!(times(&events), [[10, 0, 30], [20, 0, 20]]);
    let replay = replay(&file(&["call_tree"], &events), Profile::new(By::Function));
    assert_eq!(replay.observer.unattributed.wall, 760);
}

#[test]
fn after_a_mute_a_call_has_own_time_again_once_it_is_seen_to_run() {
    let events = [
        (0, call(0, 9)),
        (10, of_module("muted")),
        (30, of_module("unmuted")),
        (70, call(1, 0)),
        (75, Naming(Kind::ReturnTo, 1, Some(0))),
        (100, Naming(Kind::ReturnTo, 1, Some(9))),
    ];
    assert_eq!(times(&events), [[35, 60, 100], [5, 0, 5]]);
}

#[test]
fn after_an_update_that_drops_running_events_the_state_is_unknown() {
    let changes = Term::map([("events", Term::List(Vec::new()))]);
    let events = [
        (0, Naming(Kind::In, 1, None)),
        (10, Record("updated", Term::map([("changes", changes)]))),
        (20, call(0, 9)),
        (120, Naming(Kind::ReturnTo, 1, Some(9))),
    ];
    let rows = replay(&file(&["call_tree"], &events), Profile::new(By::Function)).observer.rows;
    assert_eq!(rows[0].own, TimeSplit { wall: 100, unknown: 100, ..TimeSplit::default() });
}
