//! NodeKind holds for any events, and for more of them than the analysis has room for.

use ferrotrace_analysis::calls::{By, Profile};
use ferrotrace_analysis::driver::{Driver, Settings};
use ferrotrace_analysis::replay::{Observer, Replay};
use ferrotrace_analysis::stacks::{CallStacks, Unit};
use ferrotrace_analysis::trees::{NodeKind, TreeNode, Trees};
use ferrotrace_format::synthetic::{Builder, function, source};
use ferrotrace_format::{Fields, Frame, FrameKind, Keyed, Kind};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Kind, process, function, and for a call the function that it returns to.
type Move = (Kind, u64, u64, u64);

fn file(moves: impl IntoIterator<Item = Move>) -> Vec<u8> {
    let mut builder = Builder::new(0);
    let header = Keyed::from(["spec", "call_tree"].map(|key| (key.into(), String::new())));
    builder.frame(&Frame::of_value(FrameKind::Header, &header));
    let mut moves = (1..).zip(moves).peekable();
    while moves.peek().is_some() {
        builder.block(0, |block| {
            while let Some((time, (kind, process, named, caller))) =
                moves.next_if(|_| !block.is_full())
            {
                let named = block.function(function(named));
                let caller = (kind == Kind::Call)
                    .then(|| caller.checked_sub(1).map(|n| block.function(function(n))));
                let returns = kind == Kind::Call && time % 5 == 0 && process == 1;
                block.begin(kind, process, time, Fields { caller, returns, ..Fields::default() });
                block.symbol(named);
                block.finish();
            }
        });
    }
    builder.end("stopped")
}

fn replay<O: Observer>(bytes: &[u8], observer: O) -> Replay<O> {
    let mut replay = Replay::new(observer);
    Driver::run(source(bytes.into()), Settings::default(), &mut replay).unwrap();
    replay
}

/// Checks on the way that children fit in their parent.
fn calls_in(node: &TreeNode) -> u64 {
    assert!(
        node.children.iter().filter_map(|child| child.duration).sum::<i64>()
            <= node.duration.unwrap_or(0)
    );
    let own = u64::from(matches!(node.what, NodeKind::Event { kind: Kind::Call, .. }));
    own + node.children.iter().map(calls_in).sum::<u64>()
}

fn any_move() -> impl Strategy<Value = Move> {
    use Kind::*;
    let kinds = [
        Call,
        Call,
        Call,
        Call,
        ReturnTo,
        ReturnTo,
        ReturnFrom,
        In,
        Out,
        GcMinorStart,
        GcMinorEnd,
        Exit,
    ];
    (proptest::sample::select(kinds.to_vec()), 1..3u64, 0..5u64, 0..7u64)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_view_has_every_call_and_the_same_time(moves in proptest::collection::vec(any_move(), 0..200)) {
        let calls = moves.iter().filter(|(kind, ..)| *kind == Kind::Call).count() as u64;
        let bytes = file(moves);
        let in_stacks = replay(&bytes, CallStacks::new(Unit::Wall, 0.1, Vec::new())).observer.times.total.nanoseconds;
        for by in [By::Function, By::Module, By::Edge] {
            let rows = replay(&bytes, Profile::new(by)).observer.rows;
            prop_assert_eq!(rows.iter().map(|row| row.calls).sum::<u64>(), calls);
            prop_assert_eq!(rows.iter().map(|row| row.own.wall).sum::<i64>(), in_stacks);
            prop_assert!(rows.iter().all(|row| row.own.running() >= 0 && row.max <= row.total.wall));
            // All the functions are of one module, so its total is the roots'.
            prop_assert!(by != By::Module || rows.iter().all(|row| row.total.wall == in_stacks));
        }
        let roots = replay(&bytes, Trees::new(None)).observer.ready;
        prop_assert_eq!(roots.iter().map(calls_in).sum::<u64>(), calls);
    }
}

#[test]
fn recursion_past_the_limit_is_owned_up_to_and_still_counted() {
    let depth = 500_000;
    let calls = |functions: u64| {
        file(
            (0..depth)
                .map(move |n| (Kind::Call, 2, n % functions, 1 + (n + functions - 1) % functions)),
        )
    };
    for (functions, overflows) in [(1, false), (2, true)] {
        let replay = replay(&calls(functions), Profile::new(By::Module));
        assert_eq!((replay.observer.rows[0].calls, replay.caveats.overflowed), (depth, overflows));
    }
}
