//! Triggers and the table of processes, with no lane around them.

use ferrotrace_format::synthetic::function;
use ferrotrace_format::{Kind, Namer, Word};

use super::bits::{FRAME, RECORD, RECORD_RETURN, WITHIN};
use super::processes::Processes;
use super::*;
use crate::handle::Handle;
use crate::host::{Host, Notice};

/// A VM in which the processes below 100 are alive.
struct Machine;

impl Namer for Machine {
    fn name(&self, _: Word, _: &mut Vec<u8>) {}
}

impl Host for Machine {
    fn now(&self) -> i64 {
        0
    }

    fn ticks(&self) -> Option<u64> {
        None
    }

    fn is_process(&self, _: Word) -> bool {
        true
    }

    fn is_alive(&self, word: Word) -> bool {
        word < 100
    }

    fn notify(&self, _: Notice) {}
}

struct Rig {
    watch: Watch,
    handle: Handle,
    notices: Vec<Notice>,
}

impl Rig {
    fn new(triggers: &[Trigger], within: bool) -> Self {
        let watch = Watch::new(triggers, within);
        watch.track_processes();
        Rig { watch, handle: Handle::detached(), notices: Vec::with_capacity(4) }
    }

    fn see(&mut self, event: WatchedEvent) -> Verdict {
        let context = Context { handle: &self.handle, host: &Machine, notices: &mut self.notices };
        self.watch.see(context, &event, true)
    }

    fn check_slow_calls(&mut self, time: i64) -> Vec<(Word, TriggerSet)> {
        let context = Context { handle: &self.handle, host: &Machine, notices: &mut self.notices };
        self.watch.check_slow_calls(context, time)
    }
}

fn trigger(on: Condition) -> Trigger {
    Trigger { on, gates: Vec::new(), notifies: false, skip: 0, times: None, cooldown: 0 }
}

fn event(kind: Kind, time: i64) -> WatchedEvent {
    WatchedEvent { kind, tracee: 1, time, call: None, approved: 0 }
}

fn call(bits: u32, time: i64) -> WatchedEvent {
    WatchedEvent { call: Some((function(1), bits)), ..event(Kind::Call, time) }
}

/// The times, from 0 to 9, at which a trigger that is hit at each of them fires.
fn firings(trigger: Trigger) -> Vec<i64> {
    let mut rig = Rig::new(&[trigger], false);
    (0..10).filter(|&time| rig.see(call(1, time)).fired == 1).collect()
}

#[test]
fn a_trigger_passes_over_its_first_hits_and_fires_so_many_times() {
    assert_eq!(firings(Trigger { skip: 3, times: Some(2), ..trigger(Condition::Call) }), [3, 4]);
}

#[test]
fn hits_during_a_cooldown_do_not_use_up_the_times() {
    let cooling = Trigger { cooldown: 4, times: Some(3), ..trigger(Condition::Call) };
    assert_eq!(firings(cooling), [0, 4, 8]);
}

#[test]
fn both_the_event_that_closes_the_gate_and_the_one_that_opens_it_are_kept() {
    let toggle = Trigger { gates: vec![Gate::Toggle], ..trigger(Condition::Call) };
    let mut rig = Rig::new(&[toggle], false);
    let kept = [0, 1, 0, 1, 0].map(|hit| rig.see(call(RECORD | hit, 0)).keep);
    assert_eq!(kept, [true, true, false, true, true]);
}

#[test]
fn suspend_this_closes_the_gate_for_one_process() {
    let suspend = Trigger { gates: vec![Gate::SuspendThis], ..trigger(Condition::Call) };
    let mut rig = Rig::new(&[suspend], false);
    rig.see(call(1, 0));
    assert!(!rig.see(call(RECORD, 1)).keep);
    assert!(rig.see(WatchedEvent { tracee: 2, ..call(RECORD, 2) }).keep);
}

#[test]
fn within_lasts_until_its_outermost_call_returns() {
    let mut rig = Rig::new(&[], true);
    let mut is_inside_after = |event| {
        rig.see(event);
        rig.see(call(RECORD, 0)).keep
    };
    assert!(is_inside_after(call(WITHIN | FRAME, 0)));
    assert!(is_inside_after(call(WITHIN | FRAME, 0)));
    assert!(is_inside_after(event(Kind::ReturnFrom, 0)));
    assert!(!is_inside_after(event(Kind::ExceptionFrom, 0)));
}

#[test]
fn a_call_tree_has_the_end_of_the_outermost_within_call_without_its_result() {
    for has_call_tree in [false, true] {
        let mut rig = Rig::new(&[], true);
        rig.watch = rig.watch.with_call_tree(has_call_tree);
        rig.see(call(WITHIN | FRAME, 0));
        rig.see(call(WITHIN | FRAME, 0));
        let [inner, outer] = [0, 1].map(|_| rig.see(event(Kind::ReturnFrom, 0)));
        assert_eq!((inner.keep, outer.keep, outer.is_brief), (false, has_call_tree, true));
    }
}

#[test]
fn a_result_that_only_a_trigger_wanted_is_not_recorded() {
    let mut rig = Rig::new(&[trigger(Condition::Return)], false);
    rig.see(call(RECORD | FRAME | RECORD_RETURN, 0));
    rig.see(call(FRAME | 1, 0));
    let [inner, outer] = [0, 1].map(|_| rig.see(event(Kind::ReturnFrom, 0)));
    assert_eq!([(inner.keep, inner.fired), (outer.keep, outer.fired)], [(false, 1), (true, 0)]);
}

#[test]
fn a_slow_call_fires_once_although_both_the_patrol_and_its_return_see_it() {
    let mut rig = Rig::new(&[trigger(Condition::Slow(100))], false);
    rig.see(call(FRAME | 1, 1000));
    assert_eq!(rig.check_slow_calls(1099), []);
    assert_eq!(rig.check_slow_calls(1100), [(1, 1)]);
    assert_eq!(rig.check_slow_calls(1200), []);
    assert_eq!(rig.see(event(Kind::ReturnFrom, 1300)).fired, 0);
}

#[test]
fn only_a_long_collection_fires() {
    let mut rig = Rig::new(&[trigger(Condition::LongGc(100))], false);
    let fired = [99, 100].map(|length| {
        rig.see(event(Kind::GcMinorStart, 1000));
        rig.see(event(Kind::GcMinorEnd, 1000 + length)).fired
    });
    assert_eq!(fired, [0, 1]);
}

#[test]
fn firings_beyond_the_room_for_notices_are_counted_as_untracked() {
    let mut rig = Rig::new(&[Trigger { notifies: true, ..trigger(Condition::Call) }], false);
    (0..6).for_each(|time| _ = rig.see(call(1, time)));
    assert_eq!((rig.notices.len(), rig.handle.untracked()), (4, 2));
}

#[test]
fn the_function_whose_frames_pile_up_is_blamed_and_not_its_helper() {
    let mut rig = Rig::new(&[], false);
    let framed = RECORD | FRAME | RECORD_RETURN;
    for _ in 0..10_050 {
        rig.see(call(framed, 0));
        rig.see(WatchedEvent { call: Some((function(2), framed)), ..call(0, 0) });
        rig.see(event(Kind::ReturnFrom, 0));
    }
    assert_eq!(rig.notices, [Notice::Frames(function(1))]);
}

#[test]
fn an_entry_is_freed_when_its_last_frame_closes() {
    let processes = Processes::new();
    let (place, process) = processes.claim(7, |_| true).unwrap();
    process.enter(FRAME | RECORD_RETURN, 0);
    processes.tidy(place, 7);
    assert!(processes.find(7).is_some());
    process.leave();
    processes.tidy(place, 7);
    assert!(processes.find(7).is_none());
}

#[test]
fn a_full_table_gives_up_the_entries_of_dead_processes_only() {
    let processes = Processes::new();
    let refused = (1..).find(|&pid| processes.claim(pid, |_| true).is_none()).unwrap();
    assert!(refused > 10_000, "the table was full at {refused}");
    assert!((1..refused).all(|pid| processes.find(pid).is_some()));
    assert!(processes.claim(refused, |_| false).is_some());
}

#[test]
fn a_walk_over_the_table_forgets_dead_processes() {
    let processes = Processes::new();
    [1, 200].into_iter().for_each(|pid| _ = processes.claim(pid, |_| true));
    let living = Vec::from_iter(processes.living(|pid| Machine.is_alive(pid)).map(|(pid, _)| pid));
    assert_eq!((living, processes.find(200).is_some()), (vec![1], false));
}
