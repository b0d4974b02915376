//! The incremental reader: feed it bytes, take events in time order.

use crate::layout::bytes::{Input, Malformed};
use crate::layout::frame::{FrameKind, HEAD_BYTES};
use crate::read::block::Block;
use crate::read::deframer::{Deframer, Piece};
use crate::read::error::{Problem, ReadError};
use crate::read::event::{Event, Events};
use crate::read::meta::Meta;
use crate::read::symbol::SymbolCache;
use crate::read::timeline::Timeline;
use crate::secrets::{Scrubber, SecretNames};

/// What [`Reader::advance`] found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// [`Reader::event`] is the next event.
    Event,
    /// Call [`Reader::feed`], [`Reader::next_file`] or [`Reader::finish`].
    NeedInput,
    /// Something is wrong with the file. Reading can go on.
    Problem(Problem),
    /// There is nothing more. With no problem before it, this is a clean end.
    End,
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum Supply {
    #[default]
    Open,
    /// This file has no more bytes, and another file follows.
    FileOver,
    /// This file has no more bytes, and is the last.
    Over,
    /// The last file is read; only waiting events are left.
    Drained,
}

/// The events that follow the current one in its block: none, or up to all of them.
pub struct EventRun<'a>(&'a mut Timeline);

impl EventRun<'_> {
    /// Gives them to `take`, some at a time, for as long as that takes them all and gives true.
    /// This is much quicker than advancing to each.
    #[inline(always)]
    pub fn take_while(self, take: impl FnMut(&mut Events) -> bool) -> Result<(), Problem> {
        self.0.run(take).or(Err(Problem::Malformed))
    }
}

/// Reads one series: a file, or the files of a rotation one after another.
#[derive(Default)]
pub struct Reader {
    deframer: Deframer,
    timeline: Timeline,
    known: SymbolCache,
    meta: Meta,
    supply: Supply,
    garbage_seen: bool,
    pub(crate) scrubber: Option<Box<Scrubber>>,
}

impl Reader {
    /// Hides these secrets in all that is read from now on.
    pub fn redact(&mut self, names: SecretNames) {
        self.scrubber = Scrubber::new(names).map(Box::new);
    }

    /// Adds the next bytes of the file.
    pub fn feed(&mut self, bytes: &[u8]) {
        self.deframer.feed(bytes);
    }

    /// Says that this file is over and that the series goes on. Feed the next file once the
    /// reader asks for input again.
    pub fn next_file(&mut self) {
        self.supply = Supply::FileOver;
    }

    /// Says that no more input will come.
    pub fn finish(&mut self) {
        self.supply = Supply::Over;
    }

    /// What is known of the trace so far.
    pub fn meta(&self) -> &Meta {
        &self.meta
    }

    pub(crate) fn meta_mut(&mut self) -> &mut Meta {
        &mut self.meta
    }

    /// The event that the last [`Step::Event`] announced.
    #[inline]
    pub fn event(&self) -> Option<Event<'_>> {
        self.timeline.event()
    }

    /// Moves on by one event, or says why not.
    #[inline]
    pub fn advance(&mut self) -> Result<Step, ReadError> {
        loop {
            match self.timeline.advance() {
                Ok(true) => return Ok(Step::Event),
                Ok(false) => {}
                Err(Malformed) => return Ok(Step::Problem(Problem::Malformed)),
            }
            if let Some(step) = self.read_frame(|timeline, block| timeline.add(block))? {
                return Ok(step);
            }
        }
    }

    /// The events at hand after a [`Step::Event`], and what is known of their trace.
    #[inline(always)]
    pub fn run(&mut self) -> (EventRun<'_>, &Meta) {
        (EventRun(&mut self.timeline), &self.meta)
    }

    /// Reads on without giving events, and shows `visit` each atom that a block defines.
    pub(crate) fn skim(&mut self, visit: &mut dyn FnMut(&str)) -> Result<Step, ReadError> {
        loop {
            let skimmed = self.read_frame(|_, block| {
                block.contents.symbols.iter().for_each(|symbol| symbol.atoms(visit));
                Ok(())
            });
            if let Some(step) = skimmed? {
                return Ok(step);
            }
        }
    }

    /// Takes in one frame, or gives the step that has to come first.
    #[inline(never)]
    fn read_frame(
        &mut self,
        take: impl FnOnce(&mut Timeline, Block) -> Result<(), Malformed>,
    ) -> Result<Option<Step>, ReadError> {
        if self.supply == Supply::Drained {
            return Ok(Some(Step::End));
        }
        let piece =
            if self.meta.end.is_some() { self.after_end() } else { self.deframer.next()? };
        let (head, mut payload) = match piece {
            Piece::Frame(head, payload) => (head, payload),
            Piece::Problem(problem) => return Ok(Some(Step::Problem(problem))),
            Piece::Nothing => return self.out_of_input(),
        };
        let timeline = &mut self.timeline;
        let absorbed = match head.kind {
            Some(FrameKind::Block) => {
                self.scrubber.iter_mut().for_each(|scrubber| scrubber.scrub(&mut payload));
                Block::parse(payload, &mut self.known).and_then(|block| take(timeline, block))
            }
            Some(FrameKind::Watermark) => {
                Input(&payload).times().map(|[time]| timeline.watermark = Some(time))
            }
            Some(FrameKind::Window) => Input(&payload)
                .times()
                .map(|[floor, ceiling]| timeline.window = Some((floor, ceiling))),
            Some(kind) => self.meta.absorb(kind, &payload, self.scrubber.as_deref_mut()),
            None => Ok(()),
        };
        if self.meta.end.is_some() && self.meta.reason() != Some("continued") {
            self.timeline.watermark = Some(i64::MAX);
        }
        let bytes = (HEAD_BYTES + head.stored) as u64;
        let damaged = Problem::Damaged { offset: self.deframer.offset() - bytes, bytes };
        Ok(absorbed.is_err().then_some(Step::Problem(damaged)))
    }

    fn after_end(&mut self) -> Piece {
        let (offset, count) = (self.deframer.offset(), self.deframer.unused().len());
        self.deframer.consume(count);
        if count == 0 || std::mem::replace(&mut self.garbage_seen, true) {
            return Piece::Nothing;
        }
        Piece::Problem(Problem::Garbage { offset })
    }

    fn out_of_input(&mut self) -> Result<Option<Step>, ReadError> {
        if self.supply == Supply::Open {
            return Ok(Some(Step::NeedInput));
        }
        let cut_off = self.meta.end.is_none().then(|| self.deframer.cut_off()).transpose()?;
        if self.supply == Supply::Over {
            (self.supply, self.timeline.watermark) = (Supply::Drained, Some(i64::MAX));
        } else {
            (self.supply, self.meta.end, self.garbage_seen) = (Supply::Open, None, false);
            self.deframer.next_file();
        }
        Ok(cut_off.map(Step::Problem))
    }
}
