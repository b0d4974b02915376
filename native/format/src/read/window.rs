//! The latest part of a trace that is still arriving, as a whole trace of its own.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use super::deframer::{Deframer, Piece};
use crate::layout::frame::{Frame, FrameKind, Framer};
use crate::layout::keyed::{Keyed, Names, decode};

/// Past so many bytes the oldest events go, however young they are.
const MAX_BYTES: usize = 64 << 20;
/// Past so many processes, the half that was described longest ago is forgotten. Those with a registered name go last.
const MAX_NAMES: usize = 10_000;
const MAX_DEFINITIONS: usize = 5000;

/// It keeps what events need from before them: the header, the clock, names and definitions.
#[derive(Default)]
pub struct Window {
    deframer: Deframer,
    header: Option<Frame>,
    /// The last of those that have left the window.
    clock: Option<Frame>,
    definitions: Vec<Frame>,
    /// Each with the number of the frame that last described it.
    names: HashMap<Vec<u8>, (u64, Keyed)>,
    /// Each with when it arrived.
    frames: VecDeque<(Instant, Frame)>,
    bytes: usize,
}

impl Window {
    /// Takes the next bytes of the trace. What is damaged is passed over.
    pub fn feed(&mut self, bytes: &[u8]) {
        self.deframer.feed(bytes);
        while let Ok(piece) = self.deframer.next() {
            match piece {
                Piece::Frame(head, payload) => {
                    head.kind.into_iter().for_each(|kind| self.add(kind, head.number, &payload))
                }
                Piece::Problem(_) => {}
                Piece::Nothing => break,
            }
        }
    }

    fn add(&mut self, kind: FrameKind, number: u64, payload: &[u8]) {
        match kind {
            FrameKind::Header => self.header = Some(Frame::new(kind, payload)),
            FrameKind::Names => self.learn(decode(payload).unwrap_or_default(), number),
            FrameKind::Records if self.definitions.len() < MAX_DEFINITIONS => {
                self.definitions.push(Frame::new(kind, payload))
            }
            FrameKind::Block | FrameKind::Watermark | FrameKind::Clock => {
                let frame = Frame::new(kind, payload);
                self.bytes += frame.size();
                self.frames.push_back((Instant::now(), frame));
                while self.bytes > MAX_BYTES {
                    self.drop_oldest();
                }
            }
            _ => {}
        }
    }

    fn learn(&mut self, names: Names, number: u64) {
        for (process, known) in names {
            let entry = self.names.entry(process).or_default();
            entry.0 = number;
            entry.1.extend(known);
        }
        if self.names.len() > MAX_NAMES {
            let mut ranked = Vec::from_iter(self.names.drain());
            ranked.sort_by_key(|(_, (number, known))| (known.contains_key("name"), *number));
            self.names.extend(ranked.split_off(ranked.len() - MAX_NAMES / 2));
        }
    }

    fn drop_oldest(&mut self) {
        if let Some((_, frame)) = self.frames.pop_front() {
            self.bytes -= frame.size();
            self.clock =
                Some(frame).filter(|frame| frame.kind() == FrameKind::Clock).or(self.clock.take());
        }
    }

    /// Lets go of the events that had arrived by then.
    pub fn drop_until(&mut self, moment: Instant) {
        while self.frames.front().is_some_and(|(arrived, _)| *arrived <= moment) {
            self.drop_oldest();
        }
    }

    /// The bytes of a file, once the header has arrived.
    pub fn trace(&self) -> Option<Vec<u8>> {
        let names = Vec::from_iter(self.names.iter().map(|(process, (_, known))| (process, known)));
        let names = Frame::of_value(FrameKind::Names, &names);
        let end =
            Frame::of_value(FrameKind::End, &Keyed::from([("reason".into(), "snapshot".into())]));
        let before =
            [self.header.as_ref()?, &names].into_iter().chain(&self.clock).chain(&self.definitions);
        let (mut framer, mut bytes) = (Framer::default(), Vec::new());
        for frame in before.chain(self.frames.iter().map(|(_, frame)| frame)).chain([&end]) {
            framer.write(frame, &mut bytes);
        }
        Some(bytes)
    }
}
