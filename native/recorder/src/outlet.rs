//! What the drain hands to the destinations, and the frames that all of them write.

use std::sync::Arc;

use ferrotrace_format::{BlockWriter, Frame, FrameKind, Keyed, Namer, Shape, Word};

use crate::lane::Gap;
use crate::recorder::Recorder;
use crate::{Host, locked};

/// A finished block, or a watermark, which has no events and a span of one instant.
#[derive(Clone)]
pub struct Parcel {
    pub frame: Arc<Frame>,
    pub events: u64,
    /// The events that its gap records stand for.
    pub gapped: u64,
    pub span: (i64, i64),
    pub rare: bool,
    pub processes: Arc<[Word]>,
}

struct Nameless;

impl Namer for Nameless {
    fn name(&self, _: Word, _: &mut Vec<u8>) {}
}

impl Parcel {
    fn bare(frame: Frame, span: (i64, i64)) -> Self {
        Parcel {
            frame: Arc::new(frame),
            events: 0,
            gapped: 0,
            span,
            rare: false,
            processes: Arc::new([]),
        }
    }

    pub fn watermark(time: i64) -> Self {
        Parcel::bare(Frame::of_times(FrameKind::Watermark, &[time]), (time, time))
    }

    pub fn is_watermark(&self) -> bool {
        self.frame.kind() == FrameKind::Watermark
    }

    /// A block of gap records, if there are any.
    pub fn of_gaps(gaps: &mut [Gap]) -> Option<Self> {
        gaps.sort_by_key(|gap| gap.time);
        let first = gaps.first()?.time;
        let mut block =
            BlockWriter::new(Shape { bytes: 0, term_bytes: 0, event_symbols: 0 }).ok()?;
        // No lane has this stream's number.
        block.start(ferrotrace_format::RARE_STREAM - 1, 0, first);
        gaps.iter().for_each(|gap| block.gap(gap.time, gap.count, gap.cause));
        let mut payload = Vec::new();
        block.encode(&Nameless, &mut payload);
        let parcel = Parcel::bare(Frame::new(FrameKind::Block, &payload), block.span());
        Some(Parcel { gapped: gaps.iter().map(|gap| gap.count).sum(), ..parcel })
    }

    /// Adds this parcel to the gap of a destination that could not take it.
    pub fn lose(&self, gap: &mut Option<Gap>, cause: &'static str) {
        if self.events + self.gapped > 0 {
            let gap = gap.get_or_insert(Gap { time: self.span.0, count: 0, cause });
            gap.time = gap.time.min(self.span.0);
            gap.count += self.events + self.gapped;
        }
    }
}

impl<H: Host> Recorder<H> {
    /// The header, with more keys, and the clock.
    pub(crate) fn opening(&self, more: &[(&str, String)]) -> [Frame; 2] {
        let mut header = self.header.clone();
        header.extend(keyed(more));
        [Frame::of_value(FrameKind::Header, &header), self.clock_frame()]
    }

    pub(crate) fn clock_frame(&self) -> Frame {
        Frame::of_times(FrameKind::Clock, &*locked(&self.clock))
    }

    pub(crate) fn names_frame(&self, processes: impl IntoIterator<Item = Word>) -> Option<Frame> {
        locked(&self.book).frame(processes, &self.host)
    }
}

fn keyed(pairs: &[(&str, String)]) -> Keyed {
    pairs.iter().map(|(key, text)| (key.to_string(), text.clone())).collect()
}

pub fn end_frame(reason: &str, overwritten: u64) -> Frame {
    let pairs = [("reason", reason.into()), ("overwritten", overwritten.to_string())];
    Frame::of_value(FrameKind::End, &keyed(&pairs))
}
