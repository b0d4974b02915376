//! What a trace's own match specs say about a call. `src/ferrotrace_bits.hrl` has the same numbers.

/// Some of a trace's triggers: bit N stands for the trigger at index N.
pub type TriggerSet = u32;
/// The triggers whose spec matches a call, and above those the flags of this module.
pub type CallBits = u32;

/// Record the call.
pub const RECORD: CallBits = 1 << 24;
/// The VM will trace its result.
pub const FRAME: CallBits = 1 << 25;
/// Record its result.
pub const RECORD_RETURN: CallBits = 1 << 26;
/// It is one of the `within` functions.
pub const WITHIN: CallBits = 1 << 27;
/// Record its end, without the result. [`RECORD_RETURN`] goes before it.
pub const RECORD_END: CallBits = 1 << 28;
/// Either of the two.
pub const TIMED: CallBits = RECORD_RETURN | RECORD_END;
/// It is a call of the entry function that begins a request.
pub const BEGINS_REQUEST: CallBits = 1 << 29;
/// It is a call of an entry function, chosen or not.
pub const ENTRY: CallBits = 1 << 30;
/// It is a call of `telemetry:execute/3`, whose event is wanted.
pub const TELEMETRY: CallBits = 1 << 31;
/// The part that is a [`TriggerSet`].
pub const TRIGGERS: CallBits = RECORD - 1;
