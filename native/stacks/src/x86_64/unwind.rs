//! Steps from a native function to its caller, by a table that is made beforehand from a library's
//! `.eh_frame`. A step allocates nothing and locks nothing.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, RegisterRule, UnwindContext,
    UnwindSection, UnwindTableRow, X86_64,
};

use crate::memory::{Memory, PageCache, WORD};

/// The registers that unwinding follows.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Registers {
    pub pc: usize,
    pub rsp: usize,
    pub rbp: usize,
    pub r13: usize,
}

/// Where the caller's stack pointer is.
#[derive(Clone, Copy, PartialEq, Eq)]
enum CallerStack {
    FromRsp(i32),
    FromRbp(i32),
    Unknown,
}

/// It holds from its address up to the next row's.
#[derive(Clone, Copy)]
struct Row {
    /// From the library's start.
    offset: u32,
    frame: CallerStack,
    /// Where the caller's `rbp` and `r13` are saved, from its stack pointer. Zero if one is unchanged.
    saved: [i16; 2],
}

#[derive(Default)]
pub struct UnwindTable {
    base: usize,
    rows: Vec<Row>,
}

fn rule(row: &UnwindTableRow<usize>) -> Option<(CallerStack, [i16; 2])> {
    let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
    let frame = match register {
        X86_64::RSP => CallerStack::FromRsp(offset.try_into().ok()?),
        X86_64::RBP => CallerStack::FromRbp(offset.try_into().ok()?),
        _ => return None,
    };
    let saved = |register| match row.register(register) {
        None | Some(RegisterRule::SameValue) => Some(0),
        Some(RegisterRule::Offset(offset)) => offset.try_into().ok(),
        Some(_) => None,
    };
    let saved = [saved(X86_64::RBP)?, saved(X86_64::R13)?];
    (row.register(X86_64::RA) == Some(RegisterRule::Offset(-8))).then_some((frame, saved))
}

impl UnwindTable {
    /// For a library that starts at `base`. `segment` is a copy of its memory from `segment_start`,
    /// which holds `.eh_frame_hdr` at `header` and `.eh_frame`.
    pub fn new(base: usize, segment: &[u8], segment_start: usize, header: usize) -> Option<Self> {
        let from = |address: usize| segment.get(address.checked_sub(segment_start)?..);
        let bases = BaseAddresses::default().set_eh_frame_hdr(header as u64);
        let index = EhFrameHdr::new(from(header)?, NativeEndian).parse(&bases, 8).ok()?;
        let frames_start = index.eh_frame_ptr().direct().ok()?;
        let frames = EhFrame::new(from(frames_start as usize)?, NativeEndian);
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

    fn push(&mut self, address: u64, rule: Option<(CallerStack, [i16; 2])>) -> Option<()> {
        let offset = (address as usize).checked_sub(self.base)?.try_into().ok()?;
        let (frame, saved) = rule.unwrap_or((CallerStack::Unknown, [0; 2]));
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
        let rsp = match row.frame {
            CallerStack::FromRsp(offset) => now.rsp.checked_add_signed(offset as isize)?,
            CallerStack::FromRbp(offset) => now.rbp.checked_add_signed(offset as isize)?,
            CallerStack::Unknown => return None,
        };
        if rsp <= now.rsp {
            return None;
        }
        let mut restored = |saved: i16, unchanged: usize| match saved {
            0 => Some(unchanged),
            _ => stack.word(rsp.checked_add_signed(saved.into())?),
        };
        let (rbp, r13) = (restored(row.saved[0], now.rbp)?, restored(row.saved[1], now.r13)?);
        Some(Registers { pc: stack.word(rsp.checked_sub(WORD)?)?, rsp, rbp, r13 })
    }
}
