//! What the drain hands to the destinations.

use std::sync::Arc;

use ferrotrace_format::{BlockWriter, Frame, FrameKind, Nameless, Shape, Word};

use crate::gap::{Gap, GapCause};

/// A finished block, or a watermark, which has no events and a span of one instant.
#[derive(Clone)]
pub struct EncodedBlock {
    pub frame: Arc<Frame>,
    pub events: u64,
    /// The events that its gap records stand for.
    pub gapped: u64,
    /// The times of its first and last event.
    pub span: (i64, i64),
    /// Whether it is the second copy of rare events, which only rings take.
    pub rare: bool,
    /// Whether the trace would be misread without it, as for the record of a mute. Such blocks are
    /// few and small, and are queued for a destination that has no room.
    pub is_essential: bool,
    /// The processes that it names.
    pub processes: Arc<[Word]>,
}

/// So many bytes beyond a destination's room can wait for it, in essential blocks. That is the mutes of days.
const ESSENTIAL_BYTES: usize = 16 << 20;

impl EncodedBlock {
    fn bare(frame: Frame, span: (i64, i64)) -> Self {
        EncodedBlock {
            frame: Arc::new(frame),
            events: 0,
            gapped: 0,
            span,
            rare: false,
            is_essential: false,
            processes: Arc::new([]),
        }
    }

    pub fn watermark(time: i64) -> Self {
        EncodedBlock::bare(Frame::of_times(FrameKind::Watermark, &[time]), (time, time))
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
        gaps.iter().for_each(|gap| block.gap(gap.time, gap.count, gap.cause.name()));
        let mut payload = Vec::new();
        block.encode(&Nameless, &mut payload);
        let bare = EncodedBlock::bare(Frame::new(FrameKind::Block, &payload), block.span());
        Some(EncodedBlock { gapped: gaps.iter().map(|gap| gap.count).sum(), ..bare })
    }

    /// The bytes that may be waiting for a destination of this capacity, for it to take this block.
    pub fn room(&self, capacity: usize) -> usize {
        if self.is_essential { capacity + ESSENTIAL_BYTES } else { capacity }
    }

    /// Adds this block to the gap of a destination that could not take it.
    pub fn lose(&self, gap: &mut Option<Gap>, cause: GapCause) {
        if self.events + self.gapped > 0 {
            let gap = gap.get_or_insert(Gap { time: self.span.0, count: 0, cause });
            gap.time = gap.time.min(self.span.0);
            gap.count += self.events + self.gapped;
        }
    }
}
