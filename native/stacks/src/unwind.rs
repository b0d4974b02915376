//! Steps from a native function to its caller, by a table that is made beforehand from a library's
//! `.eh_frame`. A step allocates nothing and locks nothing.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, RegisterRule, UnwindContext,
    UnwindSection, UnwindTableRow,
};

use crate::memory::{Memory, PageCache};
use crate::registers::{NUMBERS, Registers};

/// Arm can sign a return address, in the bits above these.
const ADDRESS_BITS: usize = (1 << 48) - 1;

/// Where the caller's stack pointer is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CallerStack {
    FromSp(i32),
    FromFrame(i32),
    Unknown,
}

/// Where the caller's `frame`, `process` and `erlang_stack` and the return address are saved, from its stack
/// pointer. Zero for one that is still in its register.
type Saved = [i16; 4];

/// It holds from its address up to the next row's.
#[derive(Clone, Copy)]
struct Row {
    /// From the library's start.
    offset: u32,
    frame: CallerStack,
    saved: Saved,
}

#[derive(Default)]
pub struct UnwindTable {
    base: usize,
    rows: Vec<Row>,
}

fn rule(row: &UnwindTableRow<usize>) -> Option<(CallerStack, Saved)> {
    let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
    let frame = match offset.try_into().ok()? {
        offset if register == NUMBERS.sp => CallerStack::FromSp(offset),
        offset if register == NUMBERS.frame => CallerStack::FromFrame(offset),
        _ => return None,
    };
    let saved = |register| match row.register(register) {
        None | Some(RegisterRule::SameValue) => Some(0),
        Some(RegisterRule::Offset(offset)) => offset.try_into().ok(),
        Some(_) => None,
    };
    let saved = [
        saved(NUMBERS.frame)?,
        saved(NUMBERS.process)?,
        NUMBERS.erlang_stack.map_or(Some(0), saved)?,
        saved(NUMBERS.return_address)?,
    ];
    Some((frame, saved))
}

impl UnwindTable {
    /// For a library that starts at `base`. `segment` is a copy of its memory from `segment_start`,
    /// which holds `.eh_frame_hdr` at `header` and `.eh_frame`.
    pub fn new(base: usize, segment: &[u8], segment_start: usize, header: usize) -> Option<Self> {
        let from = |address: usize| segment.get(address.checked_sub(segment_start)?..);
        let bases = BaseAddresses::default().set_eh_frame_hdr(header as u64);
        let index = EhFrameHdr::new(from(header)?, NativeEndian).parse(&bases, 8).ok()?;
        let frames_start = index.eh_frame_ptr().direct().ok()?;
        let mut frames = EhFrame::new(from(frames_start as usize)?, NativeEndian);
        frames.set_vendor(NUMBERS.vendor);
        let (bases, index) = (bases.set_eh_frame(frames_start), index.table()?);

        let (mut table, mut context) =
            (UnwindTable { base, rows: Vec::new() }, UnwindContext::new());
        // The index is sorted by address.
        let mut functions = index.iter(&bases);
        while let Ok(Some((_, place))) = functions.next() {
            let place = index.pointer_to_offset(place).ok()?;
            let Ok(function) = frames.fde_from_offset(&bases, place, EhFrame::cie_from_offset)
            else {
                continue;
            };
            let Ok(mut rows) = function.rows(&frames, &bases, &mut context) else { continue };
            let mut end = function.initial_address();
            while let Ok(Some(row)) = rows.next_row() {
                table.push(row.start_address(), rule(row))?;
                end = row.end_address();
            }
            table.push(end, None)?;
        }
        table.rows.shrink_to_fit();
        Some(table)
    }

    fn push(&mut self, address: u64, rule: Option<(CallerStack, Saved)>) -> Option<()> {
        let offset = (address as usize).checked_sub(self.base)?.try_into().ok()?;
        let (frame, saved) = rule.unwrap_or((CallerStack::Unknown, Saved::default()));
        self.rows.pop_if(|last| last.offset == offset);
        if self.rows.last().is_none_or(|last| (last.frame, last.saved) != (frame, saved)) {
            self.rows.push(Row { offset, frame, saved });
        }
        Some(())
    }

    /// The registers as the caller will have them. `place` is an address inside the instruction
    /// that the function is at.
    pub fn step(
        &self,
        place: usize,
        now: Registers,
        stack: &mut PageCache<impl Memory>,
    ) -> Option<Registers> {
        let offset = place.checked_sub(self.base)?;
        let after = self.rows.partition_point(|row| row.offset as usize <= offset);
        let row = self.rows.get(after.checked_sub(1)?)?;
        let sp = match row.frame {
            CallerStack::FromSp(offset) => now.sp.checked_add_signed(offset as isize)?,
            CallerStack::FromFrame(offset) => now.frame.checked_add_signed(offset as isize)?,
            CallerStack::Unknown => return None,
        };
        // Only a function that has its return address in a register can have no frame.
        if sp < now.sp || sp == now.sp && now.link == 0 {
            return None;
        }
        let mut restored = |saved: i16, unchanged: usize| match saved {
            0 => Some(unchanged),
            _ => stack.word(sp.checked_add_signed(saved.into())?),
        };
        let [frame, process, erlang_stack, return_address] = row.saved;
        Some(Registers {
            pc: restored(return_address, now.link)? & ADDRESS_BITS,
            sp,
            frame: restored(frame, now.frame)?,
            process: restored(process, now.process)?,
            erlang_stack: restored(erlang_stack, now.erlang_stack)?,
            link: 0,
        })
    }
}
