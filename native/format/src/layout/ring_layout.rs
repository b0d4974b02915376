//! The ring file, which is written in place and so is not a run of frames in order.
//!
//! ```text
//! | state 0 | state 1 | end | header, clock | reserve: a circle | main: a circle |
//! ```
//!
//! Every part is made of ordinary frames, whose numbers say where they belong. The two states are
//! written in turn, so that one is whole at any instant. A state says which frames are live.

use std::collections::BTreeMap;
use std::ops::Range;

use memchr::memmem;

use crate::layout::bytes::Input;
use crate::layout::frame::{Frame, FrameKind, Framer, HEAD_BYTES, Head, SYNC};

/// The room for each state, and for the end.
pub const SLOT_BYTES: u64 = 256;

/// The parts of a ring file. A frame's number is its part's, times 2^56, plus its own in there.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Part {
    State = 0,
    Opening = 1,
    Reserve = 2,
    Main = 3,
    End = 4,
}

impl Part {
    /// The number of the part's `index`th frame.
    pub fn number(self, index: u64) -> u64 {
        (self as u64) << 56 | index
    }
}

/// What is live in a ring file.
#[derive(Clone, Default)]
#[allow(missing_docs)]
pub struct RingState {
    pub floor: i64,
    pub ceiling: i64,
    pub reserve: Range<u64>,
    pub main: Range<u64>,
}

impl RingState {
    /// The state's frame.
    pub fn frame(&self) -> Frame {
        let RingState { floor, ceiling, reserve, main } = self;
        let [a, b, c, d] =
            [reserve.start, reserve.end, main.start, main.end].map(|index| index as i64);
        Frame::of_times(FrameKind::Ring, &[*floor, *ceiling, a, b, c, d])
    }

    fn parse(payload: &[u8]) -> Option<Self> {
        let [floor, ceiling, indexes @ ..] = Input(payload).times::<6>().ok()?;
        let [a, b, c, d] = indexes.map(|index| index as u64 & ((1 << 56) - 1));
        Some(RingState { floor, ceiling, reserve: a..b.max(a), main: c..d.max(c) })
    }
}

/// The series of the ring file that starts with these bytes, if it is one.
pub(crate) fn recognise(start: &[u8]) -> Option<u64> {
    let state = |slot: u64| Head::parse(start.get((slot * SLOT_BYTES) as usize..)?).ok();
    let is_state =
        |head: &Head| head.kind == Some(FrameKind::Ring) && head.version <= crate::VERSION;
    (0..2).filter_map(state).find(is_state).map(|head| head.series)
}

/// A ring file, as the bytes of an ordinary trace file, a frame at a time.
pub(crate) struct Unrolled {
    bytes: Vec<u8>,
    /// The frames to give, each after how many are missing before it.
    order: std::vec::IntoIter<(u64, Source)>,
    framer: Framer,
}

enum Source {
    At(Head, usize),
    Made(Frame),
}

impl Unrolled {
    pub fn new(bytes: Vec<u8>, series: u64) -> Self {
        let whole = |at: usize| {
            let head = Head::parse(&bytes[at..]).ok().filter(|head| head.series == series)?;
            Some((head.number, (head, at + HEAD_BYTES)))
                .filter(|_| at + HEAD_BYTES + head.stored <= bytes.len())
        };
        let found: BTreeMap<_, _> = memmem::find_iter(&bytes, &SYNC).filter_map(whole).collect();
        let part = |part: Part, live: Range<u64>| {
            found.range(part.number(live.start)..part.number(live.end))
        };
        let all = 0..(1 << 56) - 1;
        let state = (part(Part::State, all.clone()).rev())
            .find_map(|(_, (head, at))| {
                RingState::parse(&head.unpack(&bytes[*at..][..head.stored]).ok()?)
            })
            .unwrap_or_default();

        let at = |(_, &(head, at)): (_, &(Head, usize))| (0, Source::At(head, at));
        let mut order: Vec<_> = part(Part::Opening, all.clone()).map(at).collect();
        order.push((
            0,
            Source::Made(Frame::of_times(FrameKind::Window, &[state.floor, state.ceiling])),
        ));
        for (which, live) in [(Part::Reserve, state.reserve), (Part::Main, state.main)] {
            let mut expected = which.number(live.start);
            for (&number, &(head, at)) in part(which, live) {
                order.push((number - expected, Source::At(head, at)));
                expected = number + 1;
            }
        }
        order.extend(part(Part::End, all).map(at));
        Unrolled { bytes, order: order.into_iter(), framer: Framer::default() }
    }

    pub fn next_chunk(&mut self) -> Option<Vec<u8>> {
        let ((missing, source), mut chunk) = (self.order.next()?, Vec::new());
        let frame = match source {
            Source::At(head, at) => head.frame(&self.bytes[at..][..head.stored]),
            Source::Made(frame) => frame,
        };
        self.framer.write_as(self.framer.number() + missing, &frame, &mut chunk);
        Some(chunk)
    }
}
